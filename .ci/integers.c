/* Check one build of the integer stage against plain loops, without Python, so under emulation too.
 * The build's generated source is included before this file. */
#include <stdio.h>

enum { ROWS = 24, COLUMNS = 64, MOST = 32768 };
static uint8_t points[ROWS + COLUMNS][MOST];
static uint32_t strip[ROWS * MOST], panels[COLUMNS * MOST], norms[ROWS + COLUMNS], out[ROWS][COLUMNS];

int main(void) {
    const int widths[] = {32, 33, 34, 35, 383, 767, 768, 769, 1539, MOST};
    for (int i = 0; i < ROWS + COLUMNS; i++)
        for (int k = 0; k < MOST; k++) points[i][k] = i % 8 > 1 ? rand() >> 7 : i % 8 * 255;
    for (int w = 0; w < 10; w++) {
        const BYTES rows = {strip, norms}, columns = {panels, norms + ROWS};
        STAGE.pack_strip(points[0], MOST, ROWS, ROWS, widths[w], rows);
        STAGE.pack_panels(points[ROWS], MOST, COLUMNS, COLUMNS, widths[w], columns);
        STAGE.squared_distances(rows, ROWS, columns, 0, COLUMNS, widths[w], out[0]);
        for (int i = 0; i < ROWS; i++)
            for (int j = 0; j < COLUMNS; j++) {
                uint32_t sum = 0;
                for (int k = 0; k < widths[w]; k++) {
                    const int gap = points[i][k] - points[ROWS + j][k];
                    sum += gap * gap;
                }
                if (sum != out[i][j]) return printf("wrong with %d features\n", widths[w]), 1;
            }
    }
    printf("right, with %d lanes of %d-byte factors\n", INTEGER_LANES, FACTOR_BYTES);
    return 0;
}
