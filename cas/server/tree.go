package server

import (
	"errors"
	"strconv"

	repb "github.com/bazelbuild/remote-apis/build/bazel/remote/execution/v2"
	"google.golang.org/protobuf/proto"

	"github.com/tollgate-ci/tollgate/cas"
)

const (
	// maxListingBytes bounds a Tree or Directory, which is decoded in memory.
	maxListingBytes = 128 << 20
	maxPageBytes    = 1 << 20
)

// load decodes a blob into m.
func (s *Server) load(d cas.Digest, m proto.Message) error {
	if err := checkListingSize(d); err != nil {
		return err
	}
	data, err := s.store.Get(d)
	if err != nil {
		return err
	}
	if err := proto.Unmarshal(data, m); err != nil {
		return invalid("blob %s is not a %s: %v", d, proto.MessageName(m).Name(), err)
	}
	return nil
}

func checkListingSize(d cas.Digest) error {
	if d.Size > maxListingBytes {
		return invalid("directory listing %s is over the limit of %d bytes: split the directory", d, maxListingBytes)
	}
	return nil
}

// walk visits each distinct directory under root once, breadth first. One that
// cannot be loaded is visited with the error.
func (s *Server) walk(root cas.Digest, visit func(cas.Digest, *repb.Directory, error) error) error {
	seen := map[cas.Digest]bool{root: true}
	for queue := []cas.Digest{root}; len(queue) > 0; queue = queue[1:] {
		dir := &repb.Directory{}
		if err := visit(queue[0], dir, s.load(queue[0], dir)); err != nil {
			return err
		}
		for _, child := range dir.GetDirectories() {
			d, err := parseDigest(child.GetDigest())
			if err != nil {
				return err
			}
			if !seen[d] {
				seen[d], queue = true, append(queue, d)
			}
		}
	}
	return nil
}

// GetTree's page token counts the directories walked so far.
func (s storage) GetTree(req *repb.GetTreeRequest, stream repb.ContentAddressableStorage_GetTreeServer) error {
	if err := checkScope(req); err != nil {
		return err
	}
	root, err := parseDigest(req.GetRootDigest())
	if err != nil {
		return err
	}
	var skip, walked uint64
	if token := req.GetPageToken(); token != "" {
		if skip, err = strconv.ParseUint(token, 10, 64); err != nil {
			return invalid("invalid page token %.40q: give one that GetTree returned", token)
		}
	}
	if req.GetPageSize() < 0 {
		return invalid("invalid page size %d: want 0 or more", req.GetPageSize())
	}
	page, size := &repb.GetTreeResponse{}, int64(0)
	err = s.walk(root, func(d cas.Digest, dir *repb.Directory, err error) error {
		walked++
		if err != nil && (d == root || !errors.Is(err, cas.ErrNotFound)) {
			return err
		}
		if err != nil || walked <= skip {
			return nil
		}
		if n := len(page.Directories); n > 0 && (n == int(req.GetPageSize()) || size+d.Size > maxPageBytes) {
			page.NextPageToken = strconv.FormatUint(walked-1, 10)
			if err := stream.Send(page); err != nil {
				return err
			}
			page, size = &repb.GetTreeResponse{}, 0
		}
		page.Directories, size = append(page.Directories, dir), size+d.Size
		return nil
	})
	if err != nil {
		return rpcError(err)
	}
	return stream.Send(page)
}
