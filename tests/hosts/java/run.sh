# The JVM handles SIGSEGV itself, for null pointers and stack overflows, and checks its handlers.
javac -d . "$1/Host.java"
for collector in G1 Parallel; do
  java -Xcheck:jni -XX:-UsePerfData -Xmx128m "-XX:+Use${collector}GC" Host || echo "status: $?"
done
