package oracle

import (
	"path"
	"slices"
)

// Reach finds the chains by which a change reaches nodes. It is not safe for
// concurrent use.
type Reach struct {
	changed map[string]bool
	deleted map[string][]string // by directory
	chains  map[*Node][]string
	steered map[*Node]string
}

// NewReach takes the paths that were added or modified, and those deleted. A
// move is one of each.
func NewReach(changed, deleted []string) *Reach {
	r := &Reach{changed: map[string]bool{}, deleted: map[string][]string{}, chains: map[*Node][]string{}, steered: map[*Node]string{}}
	for _, p := range changed {
		r.changed[p] = true
	}
	for _, p := range deleted {
		r.changed[p], r.deleted[path.Dir(p)] = true, append(r.deleted[path.Dir(p)], p)
	}
	return r
}

// Chain returns a shortest route from a changed path to n: the path, then the
// name of each node on the way, ending with n's. It is nil if there is none.
func (r *Reach) Chain(n *Node) []string {
	if n == nil || len(r.changed) == 0 {
		return nil
	}
	chain, known := r.chains[n]
	if known {
		return chain
	}
	if chain = r.direct(n); chain == nil {
		for _, dep := range n.Deps {
			if via := r.Chain(dep); via != nil && (chain == nil || len(via) < len(chain)) {
				chain = via
			}
		}
	}
	if chain != nil && chain[len(chain)-1] != n.Name {
		chain = append(chain[:len(chain):len(chain)], n.Name)
	}
	r.chains[n] = chain
	return chain
}

// Changed returns the changed path that covers file: itself, or the submodule
// that holds it.
func (r *Reach) Changed(file string) (string, bool) {
	for ; file != "." && !path.IsAbs(file) && path.Dir(file) != file; file = path.Dir(file) {
		if r.changed[file] {
			return file, true
		}
	}
	return "", false
}

// DeletedFrom returns a file that the change deleted from dir.
func (r *Reach) DeletedFrom(dir string) (string, bool) {
	return r.deletedFrom(Dir{Path: dir})
}

func (r *Reach) deletedFrom(dir Dir) (string, bool) {
	if i := slices.IndexFunc(r.deleted[dir.Path], dir.Matches); i >= 0 {
		return r.deleted[dir.Path][i], true
	}
	return "", false
}

// Steering returns a changed file, such as a manifest, that has a say in what n
// is made of, or "". Only n's key can tell whether the change mattered.
func (r *Reach) Steering(n *Node) string {
	file, known := r.steered[n]
	if known || n == nil {
		return file
	}
	if i := slices.IndexFunc(n.Dirs, func(d Dir) bool { return r.changed[d.Path] }); i >= 0 {
		file = n.Dirs[i].Path
	}
	for i := 0; file == "" && i < len(n.Deps); i++ {
		file = r.Steering(n.Deps[i])
	}
	r.steered[n] = file
	return file
}

func (r *Reach) direct(n *Node) []string {
	for _, file := range n.Files {
		if changed, ok := r.Changed(file); ok {
			return []string{changed}
		}
	}
	for _, dir := range n.Dirs {
		if file, ok := r.deletedFrom(dir); ok {
			return []string{file}
		}
	}
	return nil
}
