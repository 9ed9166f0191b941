package server

import (
	"slices"
	"strings"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"

	"github.com/tollgate-ci/tollgate/cas"
)

const (
	maxInstanceBytes = 512
	maxResourceBytes = 4096
)

// reserved reports whether the API keeps a path segment out of instance names.
func reserved(segment string) bool {
	switch segment {
	case "blobs", "uploads", "actions", "actionResults", "operations", "capabilities", "compressed-blobs":
		return true
	}
	return false
}

func checkInstance(name string) error {
	if len(name) > maxInstanceBytes {
		return invalid("instance name %.40q... is over the limit of %d bytes: shorten it", name, maxInstanceBytes)
	}
	for segment := range strings.SplitSeq(name, "/") {
		if reserved(segment) {
			return invalid("instance name %q holds the reserved word %q: choose another", name, segment)
		}
	}
	return nil
}

// scoped is a request that names an instance and a digest function.
type scoped interface {
	GetInstanceName() string
	GetDigestFunction() repb.DigestFunction_Value
}

func checkScope(req scoped) error {
	if f := req.GetDigestFunction(); f != repb.DigestFunction_UNKNOWN && f != repb.DigestFunction_SHA256 {
		return invalid("digest function %s is not supported: use SHA256", f)
	}
	return checkInstance(req.GetInstanceName())
}

func parseDigest(d *repb.Digest) (cas.Digest, error) {
	hash, err := cas.ParseHash(d.GetHash())
	return checkDigest(cas.Digest{Hash: hash, Size: d.GetSizeBytes()}, err)
}

func checkDigest(d cas.Digest, hashErr error) (cas.Digest, error) {
	if hashErr != nil {
		return d, invalid("%v", hashErr)
	}
	if d.Size < 0 {
		return d, invalid("invalid digest %s: want a size of 0 or more", d)
	}
	return d, nil
}

func mismatch(want, got cas.Digest) error {
	return invalid("the data sent as %s has the digest %s: send the digest of the uncompressed data", want, got)
}

// uploadName tells uploads apart. One may be resumed with another compressor.
type uploadName struct {
	instance, id string
	digest       cas.Digest
}

// resource is a ByteStream resource name.
type resource struct {
	uploadName
	zstd bool
}

// parseResource reads the name of a write if upload is set, or else of a read.
func parseResource(name string, upload bool) (r resource, err error) {
	malformed := func() (resource, error) {
		form := "[INSTANCE/]"
		if upload {
			form += "uploads/UUID/"
		}
		return resource{}, invalid("invalid resource name %.200q: want %sblobs/SHA256/SIZE, or compressed-blobs/zstd in place of blobs", name, form)
	}
	if len(name) > maxResourceBytes {
		return malformed()
	}
	parts := strings.Split(name, "/")
	at := slices.IndexFunc(parts, reserved)
	if at < 0 {
		return malformed()
	}
	r.instance, parts = strings.Join(parts[:at], "/"), parts[at:]
	if upload {
		if len(parts) < 2 || parts[0] != "uploads" || parts[1] == "" {
			return malformed()
		}
		r.id, parts = parts[1], parts[2:]
	}
	switch {
	case len(parts) >= 3 && parts[0] == "blobs":
		parts = parts[1:]
	case len(parts) >= 4 && parts[0] == "compressed-blobs" && parts[1] == "zstd":
		r.zstd, parts = true, parts[2:]
	default:
		return malformed()
	}
	// Only an upload may end in metadata.
	if r.digest, err = cas.ParseDigest(parts[0] + "/" + parts[1]); err != nil || !upload && len(parts) > 2 {
		return malformed()
	}
	return r, checkInstance(r.instance)
}
