/* Picture files. Each gives the very pixels that accessors/pictures.py gets from Pillow, as an
 * 8-bit detector may make much of one level. A file that cannot be read ends the program. */
#ifndef PICTURE_H
#define PICTURE_H

#include "output.h"

/* Upright RGB, with no padding. */
typedef struct {
    int width, height;
    uint8_t *pixels;
} picture;

picture read_picture(const char *path);

/* writing.c: PNG, PPM or BMP, as the name says. With no picture, it only checks the name. */
void save_picture(const char *path, const picture *drawn);

/* Whether a file is of the kind that `save_picture`, or Python, gives that name. */
bool is_saved_picture(const char *path, const char *head, size_t size);

#endif
