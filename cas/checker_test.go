package cas

import "testing"

// The negative control for proofs: damage is seen whether or not it has one.
func TestProofHidesNoDamage(t *testing.T) {
	dir := t.TempDir()
	s, data := quick(open(t, dir, 0)), blobOf(1, largeSize)
	for i, offset := range []int{0, 0, largeSize / 2, largeSize - 1} {
		put(t, s, data)
		if _, proven := s.proofs.byDigest[Sum(data)]; proven != (i > 0) {
			t.Fatalf("round %d: proven is %t", i, proven)
		}
		flip(t, files(t, dir, "*.blob")[0], offset)
		wantErr(t, s.Verify(Sum(data)), ErrCorrupt)
		put(t, s, data)
		wantBlobs(t, s, data, data)
	}
}
