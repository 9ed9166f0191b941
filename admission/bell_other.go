//go:build !unix

package admission

// bell is never rung here, so a run sees a freed share at its next tick.
type bell struct{ rung chan struct{} }

func newBell(_, _ string) *bell { return &bell{} }
func (*bell) close()            {}
func ring(_, _ string)          {}
func dropBell(_, _ string)      {}
