{ print "#l" $1 " = loc(callsite(#l" $1 - 1 " at unknown))" }
