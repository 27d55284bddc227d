"""Cases for GE's operators, by family, each with its answer from NumPy."""

from ge_operators import arrays, elementwise, fused, layers, state

FAMILIES = {
    "binary": elementwise.BINARY,
    "unary": elementwise.UNARY,
    "activations": elementwise.ACTIVATIONS,
    "shapes": arrays.SHAPES,
    "slices": arrays.SLICES,
    "formats": arrays.FORMATS,
    "indexing": arrays.INDEXING,
    "products": layers.PRODUCTS,
    "convolutions": layers.CONVOLUTIONS,
    "pools": layers.POOLS,
    "norms": layers.NORMS,
    "quantisation": fused.QUANTISATION,
    "attention": fused.ATTENTION,
    "experts": fused.EXPERTS,
    "updates": state.UPDATES,
    "control": state.CONTROL,
}
CASES = [case for family in FAMILIES.values() for case in family]
