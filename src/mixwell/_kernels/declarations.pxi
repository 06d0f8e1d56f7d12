# Cython declarations of csrc/pool.h, csrc/kernels.h and the headers that it includes, which document them.

cdef extern from "pool.h" nogil:
    ctypedef struct mw_job:
        void (*run_as_worker)(mw_job *, int64_t) noexcept nogil
        void *context
        int64_t n_tasks
        int n_threads, polls
    int mw_reset_pool()
    void *mw_add_worker()
    void mw_serve_jobs(void *worker)
    void mw_open_job(mw_job *job)
    void mw_close_job(mw_job *job)
    int64_t mw_claim_task(mw_job *job)
    void mw_discard_tasks(mw_job *job)
    int mw_wait_for_workers(mw_job *job, int64_t timeout_microseconds)
    void mw_report_gil_release()
    void mw_poll_for_gil()
    int64_t mw_get_microseconds()

cdef extern from "kernels.h" nogil:
    ctypedef enum mw_type:
        MW_FLOAT32, MW_FLOAT64, MW_FLOAT16, MW_BOOL, MW_INT8, MW_UINT8
    ctypedef struct mw_column:
        const char *data
        int64_t stride
        mw_type type
    ctypedef struct mw_rows:
        int64_t n_rows, n_features, max_row_nnz
        const mw_column *columns
        int is_row_major
        const int64_t *indptr
        const int32_t *indices
        const double *values
        const double *weights
        const double *scales
    ctypedef struct mw_copy_task:
        const mw_rows *rows
        const int64_t *row_indices
        int64_t count
        void *out

    ctypedef size_t (*mw_kernel)(void *, void *) noexcept nogil
    ctypedef struct mw_dispatch_table:
        const char *name
        int float_lanes, has_byte_dot, has_full_range_byte_dot
        mw_kernel pack_gaussians[2]
        mw_kernel run_e_step[2]
        mw_kernel add_labeled_moments[2]
        mw_kernel add_weighted_moments[2]
        mw_kernel transform_dense[2]
        mw_kernel copy_rows[2]
        mw_kernel multiply_dense[2]
        mw_kernel assign_direct[2]
        mw_kernel sum_pair_distances[2]
        mw_kernel fill_shortlists[2]
        mw_kernel find_segments, select_from_shortlists, init_flow, build_flow_edges, augment_flow
        mw_kernel order_by_missing_pattern, add_observed_moments, agglomerate_rows
        mw_kernel multiply_sparse, count_features, find_max_codes, pack_bits, run_table_pass
        mw_kernel pack_centers, assign_labels, rank_centers, score_candidates, add_seed
        mw_kernel assign_local, update_means, propose_moves, find_neighbors
        mw_kernel compute_squared_distances, compute_inverse_norms, update_cluster_sums, move_centers
        mw_kernel transform_sparse
        mw_kernel constrain_covariances, run_em
    const mw_dispatch_table *mw_get_dispatch_table(int index)

    cpdef enum Whitening "mw_whitening":
        FULL "MW_FULL"
        TIED "MW_TIED"
        DIAGONAL "MW_DIAGONAL"
        SPHERICAL "MW_SPHERICAL"
        PRECOMPUTED "MW_PRECOMPUTED"
    cpdef enum Output "mw_output":
        NOTHING "MW_NOTHING"
        LABELS "MW_LABELS"
        LOG_DENSITIES "MW_LOG_DENSITIES"
        SCORES "MW_SCORES"
        PROBABILITIES "MW_PROBABILITIES"
        LOG_PROBABILITIES "MW_LOG_PROBABILITIES"
        IMPUTED "MW_IMPUTED"
    cpdef enum Scatter "mw_scatter":
        PER_FEATURE "MW_SCATTER_DIAGONAL"
        MATRICES "MW_SCATTER_FULL"
        POOLED "MW_SCATTER_POOLED"
    ctypedef struct mw_shard:
        int64_t index, count
    ctypedef struct mw_gaussians:
        int64_t n_components, n_features
        Whitening whitening
        const double *means
        const double *precisions_cholesky
        const double *log_constants
        const void *packed
        const float *precisions_cholesky_f32
        mw_shard shard
    ctypedef struct mw_moment_sums:
        int64_t n_components
        Scatter scatter
        const double *references
        double weight_scale
        double *weight_sum
        double *first_moments
        double *second_moments
    enum:
        MW_COMPONENT_GROUP, MW_ROW_WEIGHT_PADDING
    ctypedef struct mw_missing_params:
        int is_diagonal
        const double *log_constants
        const double *means
        const double *precisions_cholesky
        const double *precisions
        int (*check_interrupt)() except -1 nogil
    ctypedef struct mw_order_task:
        const mw_rows *rows
        int64_t *order
        int64_t n_complete
    ctypedef struct mw_e_step_task:
        const mw_rows *rows
        const mw_gaussians *gaussians
        const mw_missing_params *missing
        const int32_t *known_labels
        mw_moment_sums *sums
        Output output
        void *out
        double max_exact_score, tie_tolerance, log_likelihood, log_top_responsibility
        void *row_weights
        int64_t row_weights_stride
    ctypedef struct mw_agglomeration_task:
        int64_t n_rows, n_features
        const double *values
        const double *weights
        double prior_scatter
        int32_t *merges
    ctypedef struct mw_labeled_task:
        const mw_rows *rows
        const int32_t *labels
        mw_moment_sums *sums
        mw_shard shard
    ctypedef struct mw_weighted_task:
        const mw_rows *rows
        const void *row_weights
        int64_t row_weights_stride
        mw_moment_sums *sums
        mw_shard shard

    ctypedef enum mw_encoding:
        MW_VALUES, MW_BINARY, MW_CODES
    ctypedef struct mw_features:
        mw_encoding encoding
        double threshold
        const void *center
        const int64_t *entry_offsets
    ctypedef struct mw_multiply_task:
        const mw_rows *rows
        mw_features features
        int64_t n_classes
        const void *coefficients
        void *out
        const void *panels
    enum: MW_PANEL_VECTORS
    ctypedef struct mw_count_task:
        const mw_rows *rows
        mw_features features
        int64_t n_classes
        const int32_t *labels
        double *counts
        int has_negative
    ctypedef struct mw_max_codes_task:
        const mw_rows *rows
        double *max_codes
        int64_t invalid_row, invalid_feature

    enum:
        MW_ROW_PADDING, MW_TABLE_PADDING, MW_CHUNK, MW_BYTE_RUN, MW_EPOCHS
        MW_COUNT, MW_WEIGHT_SUM, MW_INERTIA, MW_ABS_WEIGHT_SUM, MW_ABS_INERTIA, MW_CLUSTER_FIELDS
    cpdef enum Quantization "mw_quantization":
        FLOAT32 "MW_QUANT_FLOAT32"
        INT16 "MW_QUANT_INT16"
        INT8 "MW_QUANT_INT8"
        SPARSE "MW_QUANT_SPARSE"
    ctypedef struct mw_centers:
        int64_t n_centers
        const double *values
        const double *norms
    ctypedef struct mw_quantization_params:
        Quantization quantization
        int64_t n_features, n_words
        const double *origin
        const float *float_origin
        double scale
        int in_place
    ctypedef struct mw_quantized_rows:
        void *words
        float *norms
        float *steps
        float *errors
        int is_filled
    ctypedef struct mw_packed_centers:
        mw_quantization_params params
        mw_centers centers
        int64_t n_slots, group_size, n_groups, word_stride
        const int32_t *center_of_slot
        const int32_t *slot_of_center
        const int32_t *group_of_slot
        const int32_t *columns
        void *panels
        void *words
        float *norms
        float *steps
        float *errors
        float *relative_errors
        int32_t *zero_point_offsets
        int32_t *run_offsets
        const float *drift
        const float *group_drift
        int32_t epoch
    ctypedef struct mw_pack_task:
        mw_packed_centers *packed
        const mw_rows *centers
        int64_t first, last
    ctypedef struct mw_assign_counters:
        int64_t n_scored, n_reranked
        int all_finite
    ctypedef struct mw_assign_task:
        const mw_rows *rows
        const mw_packed_centers *packed
        mw_quantized_rows *quantized
        int32_t *labels
        float *upper
        float *lower
        int reset
        mw_assign_counters counters
    ctypedef struct mw_direct_task:
        const mw_rows *rows
        mw_centers centers
        int32_t *labels
        int all_finite
    ctypedef struct mw_rank_task:
        const mw_rows *rows
        const mw_packed_centers *packed
        mw_centers centers
        int64_t n_best
        int32_t *indices
        double *squared_distances
        mw_assign_counters counters
    ctypedef struct mw_row_groups:
        const mw_rows *rows
        const mw_quantization_params *params
        const int32_t *row_indices
        const int64_t *offsets
        int64_t n_groups
        double weight_scale
        float *centers
        double *center_weights
    ctypedef struct mw_local_assign_task:
        const mw_row_groups *groups
        const int32_t *candidates
        const int64_t *candidate_offsets
        int64_t max_candidates, first, last
        float exponent, mean_weight
        int32_t *labels
        float *costs
    ctypedef struct mw_update_means_task:
        const mw_row_groups *groups
        int64_t first, last
    ctypedef struct mw_propose_moves_task:
        const mw_row_groups *groups
        const int32_t *neighbors
        int64_t n_neighbors, max_group_size, first, last
        uint8_t *in_child
        double *split_gains
        double *merge_costs
        int32_t *merge_partners
    ctypedef struct mw_neighbors_task:
        const mw_rows *rows
        const mw_packed_centers *packed
        const int32_t *labels
        int64_t n_neighbors
        int32_t *neighbors
    ctypedef struct mw_distance_task:
        const mw_rows *rows
        mw_centers centers
        const int32_t *row_indices
        const int32_t *labels
        int64_t count
        double *squared_distances
    ctypedef struct mw_norm_task:
        const mw_rows *rows
        double *out
    ctypedef struct mw_transform_task:
        const mw_rows *rows
        const void *gaussians
        mw_centers centers
        const double *by_feature
        int cosine, all_finite
        void *out
    ctypedef struct mw_sum_task:
        const mw_rows *rows
        mw_centers centers
        const int32_t *labels
        int32_t *summed_labels
        double *sums
        int64_t n_moved
        int32_t shard, shard_mask
    ctypedef struct mw_move_task:
        int64_t first, last, n_features
        int sparse, unit_length, round_to_float
        double *centers
        double *sums
        double *shifts
    ctypedef struct mw_seed_task:
        const mw_rows *rows
        const mw_packed_centers *packed
        mw_quantized_rows *quantized
        float *closest
        int32_t *nearest_seeds
        uint16_t *candidate_masks
        double weight_scale
        const float *pruning_thresholds
        int64_t n_seeds, best_candidate
        mw_centers seed
        double scale
        double *gains
        double *potentials
        mw_assign_counters counters
