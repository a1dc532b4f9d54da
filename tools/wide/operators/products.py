"""Matrix products of unusual shapes."""

from ..arrays import normal
from ..graphs import op

op("einsum_attention", "Einsum", lambda: [normal(1, 128, 4, 64), normal(1, 128, 4, 64)], equation="bqhd,bkhd->bhqk")
op("einsum_masks", "Einsum", lambda: [normal(1, 100, 32), normal(1, 32, 80, 80)], equation="bqc,bchw->bqhw")
op("einsum_graph", "Einsum", lambda: [normal(1, 3, 64, 50, 25), normal(3, 25, 25)], equation="nkctv,kvw->nctw")
op("einsum_outer", "Einsum", lambda: [normal(512), normal(64)], equation="i,j->ij")
op("einsum_rowdot", "Einsum", lambda: [normal(2000, 64), normal(2000, 64)], equation="nd,nd->n")
op(
    "einsum_grouped_linear",
    "Einsum",
    lambda: normal(1, 1, 16, 32),
    lambda: [normal(16, 32, 16)],
    equation="btgi,gih->btgh",
)
op("matmul_many_tiny", "MatMul", lambda: [normal(4096, 3, 3), normal(4096, 3, 1)])
op("matmul_windows", "MatMul", lambda: [normal(64, 3, 49, 32), normal(64, 3, 32, 49)])
op("matmul_search", "MatMul", lambda: [normal(10000, 384), normal(384, 1)])
op("matmul_row_fed_weights", "MatMul", lambda: [normal(1, 512), normal(512, 2048)])
op("matmul_colour", "MatMul", lambda: normal(1, 240, 320, 3), lambda: [normal(3, 3)])
op("matmul_one_column", "MatMul", lambda: normal(1, 257, 300), lambda: [normal(300, 1)])
