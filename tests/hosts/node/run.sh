node "$1/host.js" || echo "status: $?"
