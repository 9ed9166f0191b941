package server

import (
	"path"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/tollgate-ci/tollgate/cas"
)

var (
	named     = cas.Sum([]byte("x"))
	goodNames = map[string]resource{
		"blobs/" + named.String():                                  {uploadName{"", "", named}, false},
		"a/b/c/compressed-blobs/zstd/" + named.String():            {uploadName{"a/b/c", "", named}, true},
		"uploads/u/blobs/" + named.String() + "/blobs/more":        {uploadName{"", "u", named}, false},
		"a/zstd/uploads/u/compressed-blobs/zstd/" + named.String(): {uploadName{"a/zstd", "u", named}, true},
	}
	badNames = []string{
		"", "/", "blobs", "uploads", "uploads/u", "uploads/u/blobs", "compressed-blobs/zstd", named.String(),
		"blobs/" + named.Hash.String(), "blobs/" + named.Hash.String() + "/-1", "blobs/" + named.Hash.String() + "/9223372036854775808",
		"blobs/" + strings.ToUpper(named.String()), "blobs/" + named.String() + "/more", "blobs/blake3/" + named.String(),
		"blobs/../../index/1", "compressed-blobs/identity/" + named.String(), "uploads//blobs/" + named.String(),
		"operations/blobs/" + named.String(), strings.Repeat("a", maxInstanceBytes+1) + "/blobs/" + named.String(),
	}
)

func TestResourceNames(t *testing.T) {
	for name, want := range goodNames {
		if got, err := parseResource(name, want.id != ""); err != nil || got != want {
			t.Errorf("%s gave %v, %v", name, got, err)
		}
		_, err := parseResource(name, want.id == "")
		wantCode(t, err, codes.InvalidArgument)
	}
	for _, name := range badNames {
		for _, upload := range []bool{false, true} {
			if got, err := parseResource(name, upload); err == nil {
				t.Errorf("%s gave %v", name, got)
			}
		}
	}
}

func FuzzResourceName(f *testing.F) {
	for name, r := range goodNames {
		f.Add(name, r.id != "")
	}
	for i, name := range badNames {
		f.Add(name, i%2 == 0)
	}
	f.Fuzz(func(t *testing.T, name string, upload bool) {
		r, err := parseResource(name, upload)
		if err != nil {
			wantCode(t, err, codes.InvalidArgument)
			return
		}
		again := path.Join("blobs", r.digest.String())
		if r.zstd {
			again = path.Join("compressed-blobs/zstd", r.digest.String())
		}
		if upload {
			again = "uploads/" + r.id + "/" + again
		}
		if r.instance != "" {
			again = r.instance + "/" + again
		}
		if got, err := parseResource(again, upload); err != nil || got != r || r.digest.Size < 0 {
			t.Fatalf("%q gave %v, but %q gave %v, %v", name, r, again, got, err)
		}
	})
}
