/* Paints on a picture. Whatever falls outside it is left out. */
#ifndef CANVAS_H
#define CANVAS_H

#include "pictures/picture.h"

typedef struct {
    uint8_t rgb[3];
} colour;

typedef struct {
    double x, y;
} point;

/* Gives neighbouring classes hues that lie far apart, as accessors/masks.py does. */
colour class_colour(int id);

void tint(picture *on, int x, int y, colour paint);
void draw_square(picture *on, point centre, int side, colour paint);
void draw_line(picture *on, point from, point to, int stroke, colour paint);

/* Writes in black capitals on a strip of `paint`. Each dot of a letter is `dot` pixels wide. */
void draw_caption(picture *on, point corner, const char *text, int dot, colour paint);

#endif
