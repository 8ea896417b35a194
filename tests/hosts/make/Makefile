numbers := 1 2 3 4 5 6 7 8
CXXFLAGS := -O2 -pipe

program: main.o $(numbers:%=part%.o)
	$(CXX) -o $@ $^

part%.cc:
	echo '#include <map>' >$@
	echo 'int Part$*() { return std::map<int, int>{{1, $*}, {2, 0}}.at(1); }' >>$@

main.cc:
	echo '#include <cstdio>' >$@
	echo '$(foreach n,$(numbers),int Part$n();)' >>$@
	echo 'int main() { printf("%d\\n", $(foreach n,$(numbers),Part$n() +) 0); }' >>$@

broken:
	echo 'int main() { return missing; }' | $(CC) -x c -o $@ -

# make deletes the unfinished target.
interrupted:
	touch $@; kill -TERM $$PPID; exec sleep 60
