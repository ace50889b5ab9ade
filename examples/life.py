"""Conway's Life on a board of 10**9 by 10**9 cells. A step costs only the living ones."""

import numpy as np

import coiterate as co

SIZE = 10**9

# The 3 x 3 block around a cell counts the cell itself.
STEP = """alive[i,j] = (
    (sum(p, q, B[i+p,j+q]) == 3) | (B[i+1,j+1] & (sum(p, q, B[i+p,j+q]) == 4))
)"""


def step(board: co.Tensor) -> co.Tensor:
    alive: co.Tensor = co.compute(STEP, B=co.pad(board, 1), p=3, q=3, alive="dcsr")
    return alive


if __name__ == "__main__":
    r_pentomino = np.array([[0, 0, 1, 1, 2], [1, 2, 0, 1, 1]])
    board = co.from_coords(r_pentomino + SIZE // 2, np.ones(5, bool), (SIZE, SIZE), "dcsr")
    for _ in range(1103):
        board = step(board)
    print(f"the R-pentomino settles with {board.nnz} cells")
