// Package statuspage serves a web page that shows what is stuck in a service's stages
// and outboxes, why, since when, and what has been given up. With [Config.Actions], an operator
// can also retry, cancel, replay and purge. It uses the standard library only.
//
// # Mounting
//
// A [Page] ignores the path of a request, and its links are relative, so it works
// under any prefix, with or without [net/http.StripPrefix], and behind a proxy. It
// loads nothing from any other address, and works without scripts.
//
// # Safety
//
// The page has no log-in. Whoever can reach it can read keys, groups and errors, and
// use its actions. Mount it where you would mount net/http/pprof: on a loopback or
// internal address, or behind your own authentication.
//
// So that no other site can reach it by DNS rebinding, it answers only to localhost, IP
// addresses and [Config.Hosts]. A proxy that rewrites Host must check the name itself.
//
// It is read-only without Actions, and shows no item's content without
// [Config.Describe]. Keys, groups, errors and descriptions are shown as text. URLs in
// errors lose their user, query and fragment. Actions are POSTs, behind
// [net/http.CrossOriginProtection], and no other site can put the page in a frame.
//
// # Cost
//
// While nobody looks, the page reads each source's counts every five seconds, for
// the charts. It keeps no goroutine for that.
//
// A request starts a scan of the items, which stops a stage only for a thousand items
// at a time. Viewers share the result, and it is used for ten times as long as the scan
// took, so a page that is left open takes at most a tenth of a core for each list on it.
// A request waits 0.7 seconds at most. It then shows the previous result, or the items
// that were read so far, and says so. Actions and their counts always read every item.
package statuspage
