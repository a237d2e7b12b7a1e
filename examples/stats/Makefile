CFLAGS = -O2 -Wall

check: check.o libstats.a
	$(CC) -o $@ $^

libstats.a: moments.o order.o parse.o
	$(AR) rcs $@ $^

check.o moments.o order.o parse.o: stats.h
