"""What the processor can run. Built for the baseline instruction set only."""

cdef extern from *:
    """
    #if defined(__x86_64__) || defined(_M_X64)
    #if defined(__GNUC__) || defined(__clang__)
    #include <cpuid.h>
    #define nucseg_cpuid(info, leaf) __cpuid_count(leaf, 0, info[0], info[1], info[2], info[3])
    static unsigned nucseg_saved_registers(void) {
        unsigned low, high;
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
        return low;
    }
    #else
    #include <intrin.h>
    #define nucseg_cpuid(info, leaf) __cpuidex(info, leaf, 0)
    #define nucseg_saved_registers() _xgetbv(0)
    #endif
    static int nucseg_has_avx2(void) {
        int info[4];
        nucseg_cpuid(info, 0);
        if (info[0] < 7) return 0;
        /* The system must also save the wide registers (OSXSAVE, AVX, then XCR0). */
        nucseg_cpuid(info, 1);
        if ((info[2] & 0x18000000) != 0x18000000 || (nucseg_saved_registers() & 6) != 6) return 0;
        nucseg_cpuid(info, 7);
        return (info[1] >> 5) & 1;
    }
    #else
    static int nucseg_has_avx2(void) { return 0; }
    #endif
    """
    bint nucseg_has_avx2()


def has_avx2() -> bool:
    return nucseg_has_avx2()
