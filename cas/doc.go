// Package cas is a bounded store of blobs by digest and of small mutable refs,
// shared by any number of processes with no daemon.
//
// Small blobs and refs are appended to packs, large blobs are files of their
// own, and one hash index on disk finds both. Writers take a lock on the
// directory. Readers take it only to settle something that looks damaged.
//
// Whatever happens to the files:
//
//   - a blob that is returned matches its digest;
//   - a ref is never older than its last acknowledged write, though it may be gone;
//   - a crash loses no acknowledged blob.
//
// docs/store.md gives the format and the order of writes that these rest on.
package cas
