package gates

import (
	"os"
	"os/exec"
	"slices"
	"testing"
)

func TestSubstitutedPathIsOneWordInAnyQuotes(t *testing.T) {
	const name = `a b'"$(exit 1)*`
	for _, word := range []string{`{}`, `"{}"`, `'{}'`, `"$(printf %s {})"`, `"$(printf %s '{}')"`} {
		cmd := exec.Command("sh", "-c", substitute("printf '<%s>' "+word))
		cmd.Env = append(os.Environ(), unitVariable+"="+name)
		if out, err := cmd.Output(); err != nil || string(out) != "<"+name+">" {
			t.Errorf("%s gave %q: %v", word, out, err)
		}
	}
}

func TestMatchEach(t *testing.T) {
	dirs, files := matchEach([]string{"p/*", "!p/old"}, []string{"p/a/deep/f", "p/old/f", "p/README", "q/b/f"})
	if !slices.Equal(dirs, []string{"p/a"}) || !slices.Equal(files, []string{"p/README"}) {
		t.Errorf("directories %q, files %q", dirs, files)
	}
}
