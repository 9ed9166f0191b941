package cas

import (
	"crypto/rand"
	"sync"

	"github.com/cespare/xxhash/v2"
)

// thisBoot names the present boot, and is never 0. Where the system will not
// say, each process counts as a boot of its own: slower, and as safe.
var thisBoot = sync.OnceValue(func() uint64 {
	id, err := bootID()
	if err != nil || id == "" {
		id = rand.Text()
	}
	return xxhash.Sum64String(id) | 1
})
