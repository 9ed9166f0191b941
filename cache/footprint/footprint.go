// Package footprint describes what a process tree touched. The observer
// produces a Footprint and the cache turns it into a key.
package footprint

import (
	"io/fs"
	"time"
)

// Footprint is everything one command depended on and changed.
type Footprint struct {
	// Inputs holds one entry per path whose state before the command could
	// have affected it, sorted by path. A path that the command wrote from
	// scratch before it looked at it is not an input.
	Inputs []Access
	// Written holds every path that the command created, changed or removed,
	// sorted. A renamed directory appears under both of its names.
	Written []string
	// Connections holds the endpoints reached that the command did not serve
	// itself, as "tcp:HOST:PORT", "udp:HOST:PORT", "unix:PATH" or "fifo:PATH".
	Connections []string
}

// Access is how a command used one path.
type Access struct {
	// Path is absolute and clean, with no symlink before its last element.
	// Each symlink followed on the way has an Access of its own.
	Path string
	// Found is what was at Path, not following a symlink, at first use.
	Found Stamp
	// Retouched is how far the command itself moved Found.Ctime on, by a hard
	// link or a chmod that changed nothing.
	Retouched time.Duration
	// Read is set when the content was opened or executed, not only stat'ed.
	Read bool
	// Listed is set when the directory's entries were read. Entries is then
	// what it held at first listing, sorted and without Own: the names that the
	// command had itself written there by that time.
	Listed  bool
	Entries []Entry
	Own     []string
	// Climbed is set when the path was spelled with ".." and so left the
	// command's root from inside it.
	Climbed bool
	// Fate is what the command did to the path after it had used it.
	Fate Fate
	// Unstable is set when two uses of the path found different things and the
	// command had not written it in between.
	Unstable bool
}

// Entry is one name in a directory.
type Entry struct {
	Name string
	Type fs.FileMode // the type bits only
}

// Fate says what a command did to one of its own inputs.
type Fate uint8

// The fates of an input.
const (
	Kept     Fate = iota // never written
	Created              // found absent, then made
	Replaced             // only stat'ed, then overwritten whole or removed
	Modified             // its content was used, and it was then written or removed
)
