package service

import (
	"fmt"
	"slices"
	"strings"
)

// Access is a set of rights. None of them implies another.
type Access uint8

const (
	// Read fetches blobs, results, jobs, the queue and metrics.
	Read Access = 1 << iota
	// Write stores blobs and results.
	Write
	// Execute runs commands, lands changes and changes the queue.
	Execute
)

var accessNames = [...]string{"read", "write", "execute"}

// ParseAccess reads a list such as "read,write".
func ParseAccess(text string) (a Access, err error) {
	for name := range strings.SplitSeq(text, ",") {
		i := slices.Index(accessNames[:], strings.TrimSpace(name))
		if i < 0 {
			return 0, fmt.Errorf("is not a list of accesses; choose from %s", Read|Write|Execute)
		}
		a |= 1 << i
	}
	return a, nil
}

// String returns the form that ParseAccess reads.
func (a Access) String() string { return a.join(",") }

func (a Access) join(separator string) string {
	var names []string
	for i, name := range accessNames {
		if a&(1<<i) != 0 {
			names = append(names, name)
		}
	}
	return strings.Join(names, separator)
}
