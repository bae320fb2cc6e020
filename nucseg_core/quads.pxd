# Four floats in one vector register, for short sums that compilers do not vectorise by themselves.
cdef extern from * nogil:
    """
    #if defined(__GNUC__) || defined(__clang__)
    typedef float nucseg_quad __attribute__((vector_size(16), aligned(4), may_alias));
    #define nucseg_add_quads(a, b) ((a) + (b))
    #define nucseg_subtract_quads(a, b) ((a) - (b))
    #define nucseg_scale_quad(a, factor) ((a) * (factor))
    #else
    typedef struct { float at[4]; } nucseg_quad;
    static __forceinline nucseg_quad nucseg_add_quads(nucseg_quad a, nucseg_quad b) {
        for (int i = 0; i < 4; i++) a.at[i] += b.at[i];
        return a;
    }
    static __forceinline nucseg_quad nucseg_scale_quad(nucseg_quad a, float factor) {
        for (int i = 0; i < 4; i++) a.at[i] *= factor;
        return a;
    }
    #define nucseg_subtract_quads(a, b) nucseg_add_quads(a, nucseg_scale_quad(b, -1))
    #endif
    #define nucseg_load_quad(values) (*(const nucseg_quad*)(values))
    #define nucseg_store_quad(values, a) (*(nucseg_quad*)(values) = (a))
    """
    ctypedef struct quad "nucseg_quad":
        pass
    quad load_quad "nucseg_load_quad"(const float*)
    void store_quad "nucseg_store_quad"(float*, quad)
    quad add_quads "nucseg_add_quads"(quad, quad)
    quad subtract_quads "nucseg_subtract_quads"(quad, quad)
    quad scale_quad "nucseg_scale_quad"(quad, float)
