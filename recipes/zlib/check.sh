#!/bin/sh
# Each level and strategy must give what gzip can read, and read what gzip gives.
set -e
cat ./*.c ChangeLog minigzip >input
for option in -1 -4 -6 -9 -f -h -r; do
    $KBISECT_RUN ./minigzip "$option" <input >packed
    gzip -d <packed | cmp - input
    $KBISECT_RUN ./minigzip -d <packed >unpacked
    cmp unpacked input
done
gzip <input | $KBISECT_RUN ./minigzip -d >unpacked
cmp unpacked input
