/* Detects the instruction sets that this processor and its operating system support. */
#include "kernels.h"

extern const mw_dispatch_table mw_dispatch_table_baseline, mw_dispatch_table_avx2, mw_dispatch_table_avx512;

#ifdef __x86_64__
#include <cpuid.h>

static int has_all_bits(unsigned bits, unsigned required) { return (bits & required) == required; }

/* Returns 0 for baseline, 1 for AVX2 and 2 for AVX-512. __builtin_cpu_supports would need a runtime library that
 * clang-cl does not link. */
static int detect_isa_level(void) {
    enum { XCR0_AVX = 0x06, XCR0_AVX512 = 0xe6 }; /* register state that the operating system must save */
    unsigned eax, ebx, ecx, edx, xcr0;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has_all_bits(ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
    __asm__ volatile("xgetbv" : "=a"(xcr0), "=d"(edx) : "c"(0));
    if (!has_all_bits(xcr0, XCR0_AVX) || !__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) ||
        !has_all_bits(ebx, bit_AVX2))
        return 0;
    const unsigned avx512 = bit_AVX512F | bit_AVX512VL | bit_AVX512DQ | bit_AVX512BW;
    return has_all_bits(xcr0, XCR0_AVX512) && has_all_bits(ebx, avx512) && has_all_bits(ecx, bit_AVX512VNNI) ? 2 : 1;
}
#endif

const mw_dispatch_table *mw_get_dispatch_table(int index) {
    if (index == 0) return &mw_dispatch_table_baseline;
#ifdef __x86_64__
    if (index > 0 && index <= detect_isa_level())
        return index == 1 ? &mw_dispatch_table_avx2 : &mw_dispatch_table_avx512;
#endif
    return NULL;
}
