# A parallel build with make's job server and GCC, a build that fails, and one that is interrupted.
cp "$1/Makefile" .
make --silent --jobs 4
./program
sha256sum program
make --silent --jobs 4 broken || echo "broken: $?"
make --silent interrupted || echo "interrupted: $?"
ls
