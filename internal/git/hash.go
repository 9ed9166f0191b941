package git

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
)

var quotePath = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`)

// hash identifies the files on disk that might equal the index or the base after all: status calls
// a file modified on its size alone, and knows nothing of the base. A file that cannot be read
// keeps an unknown id, and so counts as changed.
func (w *worktree) hash(ctx context.Context, based map[string]entry) error {
	var names []string
	var stdin strings.Builder
	for name, now := range w.disk {
		stored := w.indexed(name)
		untracked := stored.mode == modeAbsent
		if was, ok := based[name]; ok && was.mode != modeAbsent {
			stored = was
		}
		if stored.mode == modeAbsent || now.mode == modeAbsent || now.mode == modeSubmodule {
			continue
		}
		found, err := readEntry(w.abs(name), stored.id)
		if err != nil {
			continue
		}
		now.rawID = found.rawID
		if untracked { // otherwise git's view of the mode stands, as it respects core.fileMode
			now.mode = found.mode
		}
		w.disk[name] = now
		if found.mode != modeSymlink {
			names = append(names, name)
			fmt.Fprintf(&stdin, "\"%s\"\n", quotePath.Replace(name))
		}
	}
	if len(names) == 0 {
		return nil
	}
	// This fails if a file has just been removed, which leaves the rest unknown.
	out, _ := w.git.run(ctx, stdin.String(), "hash-object", "--stdin-paths")
	ids := strings.Fields(string(out))
	for i := range min(len(ids), len(names)) {
		now := w.disk[names[i]]
		now.id = ids[i]
		w.disk[names[i]] = now
	}
	return ctx.Err()
}

// readEntry gives the mode and raw id of a file or symlink, in the object format of the id like.
func readEntry(file, like string) (entry, error) {
	info, err := os.Lstat(file)
	if err != nil {
		return entry{}, err
	}
	if info.Mode()&os.ModeSymlink != 0 {
		target, err := os.Readlink(file)
		if err != nil {
			return entry{}, err
		}
		id, err := blobID(like, int64(len(target)), strings.NewReader(filepath.ToSlash(target)))
		return entry{mode: modeSymlink, rawID: id}, err
	}
	if !info.Mode().IsRegular() {
		return entry{}, fmt.Errorf("%s is not a regular file", file)
	}
	f, err := os.Open(file)
	if err != nil {
		return entry{}, err
	}
	defer f.Close()
	e := entry{mode: modeFile}
	if info.Mode()&0o100 != 0 {
		e.mode = modeExecutable
	}
	e.rawID, err = blobID(like, info.Size(), f)
	return e, err
}

func blobID(like string, size int64, content io.Reader) (string, error) {
	h := sha1.New()
	if len(like) == 2*sha256.Size {
		h = sha256.New()
	}
	fmt.Fprintf(h, "blob %d\x00", size)
	_, err := io.Copy(h, content)
	return hex.EncodeToString(h.Sum(nil)), err
}

func emptyBlobID(like string) string {
	id, _ := blobID(like, 0, strings.NewReader(""))
	return id
}
