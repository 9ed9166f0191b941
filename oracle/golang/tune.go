package golang

import (
	"fmt"
	"os"
	"strings"
)

const (
	// smallSource is the size up to which a tool gains less from threads than they cost.
	smallSource = 512 << 10
	// A tool collects garbage only near this much heap, plus heapPerByte for each
	// byte of source. Lower, and a large package would collect all the time.
	toolHeap    = 1 << 30
	heapPerByte = 200
)

// tune sets up this process's environment for one short-lived tool. It changes
// what the tool costs, and nothing that it writes.
func tune(args []string) {
	var size int64
	for _, arg := range args {
		if !strings.HasSuffix(arg, ".go") {
			continue
		}
		if info, err := os.Stat(arg); err == nil {
			size += info.Size()
		}
	}
	if size <= smallSource {
		os.Setenv("GOMAXPROCS", "1")
	}
	if "GOGC="+os.Getenv("GOGC") == toolGC && os.Getenv("GOMEMLIMIT") == "" {
		os.Setenv("GOGC", "off")
		os.Setenv("GOMEMLIMIT", fmt.Sprint(toolHeap+heapPerByte*size))
	}
}
