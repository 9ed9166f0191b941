package oracle

import (
	"slices"
	"strings"
	"testing"
)

func TestChain(t *testing.T) {
	base := &Node{Name: "base", Files: []string{"base/a.go", "sub/deep/x.go", "/abs/x.go"}, Dirs: []Dir{{Path: "base", Only: ".go .s", Idle: "_test.go"}}}
	mid := &Node{Name: "mid", Files: []string{"mid/m.go"}, Deps: []*Node{base}}
	long := &Node{Name: "long", Deps: []*Node{mid}}
	top := &Node{Name: "top", Deps: []*Node{long, mid}}
	for name, c := range map[string]struct{ changed, deleted, want string }{
		"nothing":             {"", "", ""},
		"elsewhere":           {"base/a.go.bak abs", "other/a.go", ""},
		"the shortest route":  {"base/a.go", "", "base/a.go base mid top"},
		"the nearest change":  {"base/a.go mid/m.go", "", "mid/m.go mid top"},
		"a submodule":         {"sub", "", "sub base mid top"},
		"one of two deleted":  {"", "base/b.s base/z.md", "base/b.s base mid top"},
		"deleted, not source": {"", "base/z.md base/a_test.go", ""},
	} {
		got := NewReach(strings.Fields(c.changed), strings.Fields(c.deleted)).Chain(top)
		if !slices.Equal(got, strings.Fields(c.want)) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestSteering(t *testing.T) {
	tools := &Node{Name: "tools", Dirs: []Dir{{Path: "go.mod"}}}
	user, other := &Node{Name: "user", Deps: []*Node{tools}}, &Node{Name: "other"}
	r := NewReach([]string{"go.mod"}, nil)
	if got := []string{r.Steering(user), r.Steering(other), r.Steering(nil)}; !slices.Equal(got, []string{"go.mod", "", ""}) || r.Chain(user) != nil {
		t.Fatalf("steering %q, chain %q", got, r.Chain(user))
	}
}
