package cache

import (
	"errors"

	"github.com/tollgate-ci/tollgate/cas"
)

// ErrMoved means that inputs were written after the view began.
var ErrMoved = errors.New("the inputs changed meanwhile")

// Recall returns what Remember kept for id, if its inputs are as they were.
func (v *View) Recall(id Identity) ([]byte, bool) {
	for key := range v.keys(v.Sum(id)) {
		if data, err := readBlobRef(v.c.store, key); err == nil {
			return data, true
		}
	}
	return nil, false
}

// Remember keeps data that was derived from inputs since the view settled, such
// as a workspace's graph. It returns ErrMoved if they have moved meanwhile. Such
// data is unsigned and never leaves this host.
func (v *View) Remember(id Identity, inputs []Input, data []byte) error {
	facts := sortFacts(v.Facts(inputs))
	if _, moved := v.Moved(inputs, v.c.View()); moved {
		return ErrMoved
	}
	for _, in := range inputs {
		// A listing is read after the tool has read it, so only its stamp can
		// show that the two saw the same.
		if in.Use == Listing && v.sight(in).stamp.WrittenAfter(v.since) {
			return ErrMoved
		}
	}
	identity := v.Sum(id)
	key, paths := bind(identity, facts)
	var batch cas.Batch
	addBlobRef(&batch, key, data)
	addPaths(&batch, identity, paths)
	return v.c.store.Write(batch)
}
