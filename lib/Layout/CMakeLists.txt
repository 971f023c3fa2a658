fa_add_library(FALayout Layout.cpp)
