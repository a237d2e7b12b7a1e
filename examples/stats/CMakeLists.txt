cmake_minimum_required(VERSION 3.13)
project(stats C)

add_compile_options(-O2 -Wall)
add_library(stats SHARED moments.c order.c parse.c)
add_executable(check check.c)
target_link_libraries(check stats)
