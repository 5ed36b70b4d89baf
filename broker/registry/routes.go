package registry

import (
	"cmp"
	"encoding/json"
	"io"
	"strings"

	"shadowlog/broker/route"
)

// Routes is Confluent's REST API.
var Routes = route.Table[Registry]{
	"GET /schemas":                   serve((*Registry).listSchemas),
	"GET /schemas/types":             serve((*Registry).listTypes),
	"GET /schemas/ids/{id}":          serve((*Registry).getSchema),
	"GET /schemas/ids/{id}/schema":   serve((*Registry).getSchemaText),
	"GET /schemas/ids/{id}/subjects": serve((*Registry).listSubjectsOfSchema),
	"GET /schemas/ids/{id}/versions": serve((*Registry).listVersionsOfSchema),
	"GET /contexts":                  serve((*Registry).listContexts),

	"GET /subjects":                                           serve((*Registry).listSubjects),
	"POST /subjects/{subject}":                                serve((*Registry).lookUp),
	"DELETE /subjects/{subject}":                              serve((*Registry).deleteSubject),
	"GET /subjects/{subject}/metadata":                        serve((*Registry).getByMetadata),
	"GET /subjects/{subject}/versions":                        serve((*Registry).listVersions),
	"POST /subjects/{subject}/versions":                       serve((*Registry).postVersion),
	"GET /subjects/{subject}/versions/{version}":              serve((*Registry).getVersion),
	"DELETE /subjects/{subject}/versions/{version}":           serve((*Registry).deleteVersion),
	"GET /subjects/{subject}/versions/{version}/schema":       serve((*Registry).getVersionText),
	"GET /subjects/{subject}/versions/{version}/referencedby": serve((*Registry).listReferrers),

	"POST /compatibility/subjects/{subject}/versions":           serve((*Registry).testCompatibility),
	"POST /compatibility/subjects/{subject}/versions/{version}": serve((*Registry).testCompatibility),

	"GET /config":              serve((*Registry).getConfig),
	"PUT /config":              serve((*Registry).putConfig),
	"DELETE /config":           serve((*Registry).deleteConfig),
	"GET /config/{subject}":    serve((*Registry).getConfig),
	"PUT /config/{subject}":    serve((*Registry).putConfig),
	"DELETE /config/{subject}": serve((*Registry).deleteConfig),
	"GET /mode":                serve((*Registry).getMode),
	"PUT /mode":                serve((*Registry).putMode),
	"DELETE /mode":             serve((*Registry).deleteMode),
	"GET /mode/{subject}":      serve((*Registry).getMode),
	"PUT /mode/{subject}":      serve((*Registry).putMode),
	"DELETE /mode/{subject}":   serve((*Registry).deleteMode),
}

// contentTypes are those of requests and replies, the preferred one first.
var contentTypes = []string{"application/vnd.schemaregistry.v1+json", "application/vnd.schemaregistry+json", "application/json"}

func replyType(accept string) string {
	for _, kind := range contentTypes {
		if strings.Contains(accept, kind) {
			return kind
		}
	}
	return contentTypes[0]
}

// selfWriting is a reply that is not encoded whole as JSON.
type selfWriting interface{ write(io.Writer) error }

// bareText is a schema with nothing around it.
type bareText string

func (t bareText) write(w io.Writer) error {
	_, err := io.WriteString(w, string(t))
	return err
}

func serve[Reply any](handle func(*Registry, request) (Reply, error)) func(*Registry, route.Call) {
	return func(r *Registry, c route.Call) {
		var reply Reply
		q, err := parseRequest(c)
		if err == nil && c.ContentLength >= 0 && c.ContentLength <= smallBody {
			reply, err = handle(r, q)
		} else if err == nil {
			busy := r.largeBodies.run(c.Context(), func() { reply, err = handle(r, q) })
			err = cmp.Or(busy, err)
		}
		kind := replyType(c.Header.Get("Accept"))
		if err != nil {
			refuse(c, err).Write(c.W, kind)
			return
		}
		route.SetHeaders(c.W, kind)
		// Only a client that has gone can fail these.
		if own, is := any(reply).(selfWriting); is {
			_ = own.write(c.W)
		} else {
			_ = json.NewEncoder(c.W).Encode(reply)
		}
	}
}
