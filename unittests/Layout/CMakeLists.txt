fa_add_unittest(FALayoutTests LayoutTest.cpp LINK FALayout LLVM)
