package admin

import (
	"net/http"
	"net/http/pprof"

	"shadowlog/broker/access"
)

// routeProfiles leaves out the command line, which may name secrets. A profile slows the node, so it takes the right to alter.
func (s *Server) routeProfiles() {
	for name, serve := range map[string]http.HandlerFunc{"": pprof.Index, "profile": pprof.Profile, "trace": pprof.Trace} {
		s.route("GET /debug/pprof/"+name, access.Alter, func(c call) { serve(c.w, c.Request) })
	}
}
