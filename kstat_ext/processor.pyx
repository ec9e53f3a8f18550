"""Which of the builds' instructions the processor and the system can run."""


# Not __builtin_cpu_supports: clang-cl does not link it, and older compilers lack AVX-VNNI.
cdef extern from * nogil:
    """
    #if defined(__x86_64__) && (defined(__GNUC__) || defined(__clang__))
    #include <cpuid.h>
    static unsigned cpuid(unsigned leaf, unsigned part, int which) {
        unsigned r[4];
        return __get_cpuid_count(leaf, part, r, r + 1, r + 2, r + 3) ? r[which] : 0;
    }
    static unsigned saved_registers(void) {
        unsigned low = 0, high;
        if (cpuid(1, 0, 2) >> 27 & 1) __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
        return low;
    }
    #else
    #define cpuid(leaf, part, which) 0
    #define saved_registers() 0
    #endif

    #if defined(__aarch64__) && defined(__linux__)
    #include <sys/auxv.h>
    #define has_dotprod() (getauxval(AT_HWCAP) >> 20 & 1)
    #else
    #define has_dotprod() 0
    #endif
    """
    unsigned cpuid(unsigned leaf, unsigned part, int which)
    unsigned saved_registers()
    bint has_dotprod()


cdef bint has(unsigned flags, bits):
    return all([flags >> bit & 1 for bit in bits])


def instruction_sets():
    cdef bint avx2 = has(saved_registers(), (1, 2)) and has(cpuid(1, 0, 2), (12, 28))
    avx2 = avx2 and has(cpuid(7, 0, 1), (5,))
    cdef bint avx512 = avx2 and has(saved_registers(), (5, 6, 7)) and has(cpuid(7, 0, 1), (16, 17, 30))
    found = {
        "baseline": True,
        "avx2": avx2,
        "avx512": avx512,
        "avxvnni": avx2 and cpuid(7, 0, 0) >= 1 and has(cpuid(7, 1, 0), (4,)),
        "avx512vnni": avx512 and has(cpuid(7, 0, 2), (11,)),
        "dotprod": has_dotprod(),
    }
    return {name for name, runs in found.items() if runs}
