// Package cache keeps evidence: signed passes, each bound to everything that
// its attempt depended on.
//
// Lookup takes two steps. A unit's [Identity], which is what can be known
// without running it, gives the sets of paths that its recent attempts touched.
// The present content of such a set gives the key.
//
// Evidence is admitted only if it is
//
//  1. complete: the key covers every input, and none changed during the attempt ([Cache.Seal]);
//  2. a terminal pass;
//  3. vouched for by a trusted key, and names its run, host and commit;
//  4. intact, and not contradicted by a later failure ([View.Record]);
//  5. recorded, which is the caller's part: it writes the decision to the ledger before it acts.
//
// [View.Fetch] brings evidence from a [Shared] cache into the local store, where
// it is held to the same conditions.
//
// That is sound on three assumptions. A command's verdict follows from its
// identity and its footprint, not from the clock or chance. A file whose device,
// inode, size and change time are unchanged has unchanged content. A command
// behaves the same at another root once that root is substituted. What the
// standard tools make of their own leftovers is told by [footprint.Manner].
package cache
