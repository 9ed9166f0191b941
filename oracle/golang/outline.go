package golang

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/tollgate-ci/tollgate/cache/footprint"
)

// outline is what "go list" can learn from the checkout's Go files. Most edits
// leave it alone, and so need no new listing.
type outline struct {
	began time.Time
	files map[string]bool
	sum   string
}

func (w *workspace) readOutline() outline {
	o := outline{began: time.Now(), files: map[string]bool{}}
	footprint.Settle(o.began)
	h := sha256.New()
	for _, dir := range slices.Sorted(maps.Keys(w.sources)) {
		for _, file := range w.sources[dir] {
			source, err := os.ReadFile(w.abs(file))
			o.files[file] = true
			fmt.Fprintf(h, "%q %t %x\n", file, err == nil, sha256.Sum256(header(source)))
		}
	}
	o.sum = fmt.Sprintf("%x", h.Sum(nil))
	return o
}

// header returns a file up to the end of its imports, which takes in its build
// constraints. It is the whole file if that embeds, or does not parse so far.
func header(source []byte) []byte {
	f, err := parser.ParseFile(token.NewFileSet(), "", source, parser.ImportsOnly|parser.SkipObjectResolution)
	if err != nil || bytes.Contains(source, []byte("go:embed")) || bytes.IndexByte(source, 0) >= 0 {
		return source
	}
	var last ast.Node = f.Name
	if len(f.Decls) > 0 {
		last = f.Decls[len(f.Decls)-1]
	}
	return source[:last.End()-f.FileStart]
}

// steady reports whether the outline's files are as they were when it was read.
func (w *workspace) steady(o outline) bool {
	for file := range o.files {
		if touched(w.abs(file), o.began) {
			return false
		}
	}
	return true
}
