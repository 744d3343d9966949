"""shoal.tiled beside plain NumPy and numexpr."""

from bench.common import parser_for, run_parts
from bench.tiles.by_rows import by_rows, neighbours, row_sizes
from bench.tiles.fused import fused, smaller


def main() -> None:
    parts = (fused, smaller, by_rows, row_sizes, neighbours)
    run_parts(parser_for("tiles", __doc__, *parts).parse_args())


if __name__ == "__main__":
    main()
