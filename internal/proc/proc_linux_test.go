package proc

import (
	"errors"
	"fmt"
	"testing"
)

func TestParseStat(t *testing.T) {
	stat := func(name, state string, threads int) string {
		return fmt.Sprintf("7 (%s) %s 1 7 7 0 -1 4194304 100 0 0 0 0 0 0 0 20 0 %d 0 83530 3133440 393\n", name, state, threads)
	}
	for _, alive := range []string{stat("a) Z 1 (\nb", "S", 1), stat("stopped", "T", 1), stat("first thread gone", "Z", 3)} {
		if start, err := parseStat(alive); start != 83530 || err != nil {
			t.Errorf("%q: %d, %v", alive, start, err)
		}
	}
	if _, err := parseStat(stat("zombie", "Z", 1)); !errors.Is(err, ErrGone) {
		t.Errorf("a zombie: %v", err)
	}
	if _, err := parseStat("7 (cut) Z 1"); err == nil || errors.Is(err, ErrGone) {
		t.Errorf("a short line must prove nothing: %v", err)
	}
}
