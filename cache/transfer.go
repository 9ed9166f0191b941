package cache

import "github.com/tollgate-ci/tollgate/internal/paths"

// Reaches reports whether an input, as named from another checkout, lies in this one.
func (p Place) Reaches(in Input) bool {
	_, inside := paths.Below(p.Root, p.locate(in))
	return inside && in.Anchor != Above
}
