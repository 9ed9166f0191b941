package land

import (
	"path/filepath"
	"testing"
)

func TestNormaliseRemote(t *testing.T) {
	for _, address := range []string{
		"https://example.com/org/repo", "https://Example.COM/org/repo.git/", "git@example.com:org/repo.git", "example.com:/org/repo",
		"ssh://git@example.com:2222/org/repo.git", "https://token@example.com/org/repo", "https://me:secret@example.com/org/repo?key=secret",
		"https://me:se%cr et@example.com/org/repo", "https://me:12/se#cret@example.com/org/repo",
	} {
		if got := normaliseRemote(address, "/"); got != "example.com/org/repo" {
			t.Errorf("%s became %s", address, got)
		}
	}
	dir := t.TempDir()
	root, remote := filepath.Join(dir, "lane"), filepath.Join(dir, "a:b@c.git")
	if relative, absolute := normaliseRemote("../a:b@c.git", root), normaliseRemote(remote, root); relative != absolute || absolute == normaliseRemote("../other.git", root) {
		t.Errorf("one path became %s and %s", relative, absolute)
	}
}
