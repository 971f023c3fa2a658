# Turns each excerpt of MLIR into checks, whose prefix is LEVEL and its number.
/^## Level [1-4]/ { s/^## Level \([1-4]\).*/LEVEL\1:/; h; }
/^```mlir/,/^```$/ {
  /^```/d
  /^ *\.\.\.$/d
  s/ *\.\.\. */{{.*}}/g
  s/%[A-Za-z][A-Za-z]*/{{%[a-z_0-9#]+}}/g
  G
  s/\(.*\)\n\(.*\)/\2 \1/p
}
