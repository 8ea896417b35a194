# With cgo, the program is linked dynamically, and so takes the preload.
GOPROXY=off CGO_ENABLED=1 go build -o host "$1/host.go"
./host || echo "status: $?"
