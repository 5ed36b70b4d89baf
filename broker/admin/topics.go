package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"shadowlog/broker/access"
	"shadowlog/broker/cluster"
	"shadowlog/broker/report"
	"shadowlog/internal/batch"
	"shadowlog/internal/browse"
	"shadowlog/internal/schema"
	"shadowlog/shadowindex"
)

const (
	// A reply shows this much of a key, a value or all of a record's headers, and stops after maxShown in all.
	maxField = 64 << 10
	maxShown = 2 << 20
	// headerWeight is what a header counts for besides its bytes.
	headerWeight = 64
	recordsFetch = 1 << 20
	// A larger record is listed with none of its parts.
	maxHeld = 4 << 20
	// schemaPatience is how long a reply waits for schemas in all. Records are then shown as they are.
	schemaPatience = 3 * time.Second
)

// Topics is the reply to GET /v1/topics. Total counts those that match, on all pages.
type Topics struct {
	Total  int           `json:"total"`
	Topics []ListedTopic `json:"topics"`
}

// ListedTopic is a topic's sums.
type ListedTopic struct {
	Name            string `json:"name"`
	Internal        bool   `json:"internal"`
	Followed        bool   `json:"followed"`
	Partitions      int    `json:"partitions"`
	WithoutLeader   int    `json:"without_leader"`
	UnderReplicated int    `json:"under_replicated"`
	report.Usage
}

// Topic is the reply to GET /v1/topics/{name}. It has one page of the Total partitions.
type Topic struct {
	browse.Topic
	Followed bool `json:"followed"`
	Total    int  `json:"total"`
}

// Records is the reply to GET /v1/topics/{name}/partitions/{partition}/records. It has the committed ones in [From, Next).
type Records struct {
	Start   int64         `json:"start"`
	End     int64         `json:"end"`
	From    int64         `json:"from"`
	Next    int64         `json:"next"`
	Records []ShownRecord `json:"records"`
}

// ShownRecord is Cut if it is too large to be shown whole. Size is that of its whole key and value.
type ShownRecord struct {
	browse.Record
	Size      int        `json:"size"`
	Cut       bool       `json:"cut,omitzero"`
	KeyText   *ShownText `json:"key_text,omitempty"`
	ValueText *ShownText `json:"value_text,omitempty"`
}

// ShownText is a key or a value that its schema has turned into JSON. It is text, since it may be cut, and since a
// browser would round its numbers.
type ShownText struct {
	SchemaID int32       `json:"schema_id"`
	Type     schema.Type `json:"type"`
	Text     string      `json:"text"`
}

func (s *Server) routeTopics() {
	routeView(s, "GET /v1/topics", anyone, listTopics)
	routeView(s, "GET /v1/topics/{name}", anyone, withClient(s, describeTopic))
	routeView(s, "GET /v1/topics/{name}/partitions/{partition}/records", anyone, withClient(s, readRecords))
}

func listTopics(ctx context.Context, v visit) (Topics, error) {
	topics, nodes, matches := v.directory.Topics(), v.directory.Map(), v.matcher()
	var own, internal []string
	for name, t := range topics.ByName {
		switch {
		case !matches(name) || !topics.Allows(v.caller, access.Describe, access.Topic(name)):
		case shadowindex.IsInternal(t.ID):
			internal = append(internal, name)
		default:
			own = append(own, name)
		}
	}
	slices.Sort(own)
	slices.Sort(internal)
	names, err := page(v, append(own, internal...))
	list, ids := Topics{Total: len(own) + len(internal), Topics: make([]ListedTopic, len(names))}, make([]shadowindex.ID, len(names))
	for i, name := range names {
		t, out := topics.ByName[name], &list.Topics[i]
		*out, ids[i] = ListedTopic{Name: name, Internal: shadowindex.IsInternal(t.ID), Followed: t.Followed(), Partitions: len(t.Partitions)}, t.ID
		for number := range int32(len(t.Partitions)) {
			place, _ := t.Place(number)
			if route := nodes.Route(place); route.Leader == cluster.NoLeader {
				out.WithoutLeader++
			} else if len(route.InSync) < len(route.Replicas) {
				out.UnderReplicated++
			}
		}
	}
	for i, usage := range v.Reports.Topics(ctx, ids) {
		list.Topics[i].Usage = usage
	}
	return list, err
}

func describeTopic(ctx context.Context, v visit) (t Topic, err error) {
	if t.Topic, err = v.client.Topic(ctx, v.PathValue("name")); err != nil {
		return t, err
	}
	if known := v.directory.Topics().ByName[t.Name]; known != nil {
		t.Followed = known.Followed()
	}
	t.Total = len(t.Partitions)
	if t.Partitions, err = page(v, t.Partitions); err != nil {
		return t, err
	}
	// Asking without the right would put a denial in the audit log, at each refresh of the console.
	if v.client.Describe(ctx, &t.Topic); v.directory.Topics().Allows(v.caller, access.DescribeConfigs, access.Topic(t.Name)) {
		t.Settings, err = v.client.Settings(ctx, t.Name)
	}
	return t, err
}

func readRecords(ctx context.Context, v visit) (out Records, _ error) {
	number, err := strconv.ParseInt(v.PathValue("partition"), 10, 32)
	if err != nil {
		return out, Invalid(fmt.Errorf("%.40q is not a partition's number", v.PathValue("partition")))
	}
	limit, badLimit := v.number("limit", usualPage, maxPage)
	at, err := browse.ParsePosition(cmp.Or(v.URL.Query().Get("from"), "start"), time.Now().UTC())
	if err = cmp.Or(badLimit, err); err != nil {
		return out, Invalid(err)
	}
	t, err := v.client.Topic(ctx, v.PathValue("name"))
	if err == nil {
		t, err = t.Only(int32(number))
	}
	if err != nil {
		return out, err
	}
	located, err := v.client.Locate(ctx, t, at, true)
	if err != nil {
		return out, err
	} else if err = located[0].Check(t.Name); err != nil {
		return out, err
	}
	l, shown := located[0], 0
	out = Records{Start: l.Start, End: l.End, From: l.Offset, Records: []ShownRecord{}}
	reader := browse.Reader{
		Topic: t.Name, Spans: []browse.Span{{Partition: l.Partition, From: l.Offset, Until: l.End}}, Committed: true,
		Bytes: recordsFetch, Largest: maxHeld, Hasty: true,
	}
	find := v.findSchema(ctx)
	keys, values := browse.NewDecoder(find), browse.NewDecoder(find)
	reader.Visit = func(partition int32, r batch.Whole) error {
		record, size := show(t.Name, partition, r, keys, values)
		if out.Records, shown = append(out.Records, record), shown+size; len(out.Records) >= limit || shown >= maxShown {
			return browse.ErrEnough
		}
		return nil
	}
	if limit > 0 {
		err = v.client.Read(ctx, &reader, nil)
	}
	if out.Next = reader.Spans[0].From; errors.Is(err, browse.ErrThrottled) && out.Next > out.From {
		return out, nil
	}
	return out, err
}

// findSchema asks for no right: whoever may read a record may see it decoded.
func (v visit) findSchema(ctx context.Context) browse.FindSchema {
	left := schemaPatience
	return func(id int32) (schema.Schema, schema.Type, error) {
		began := time.Now()
		ctx, cancel := context.WithTimeout(ctx, left)
		defer func() { cancel(); left -= time.Since(began) }()
		return v.Registry.Parsed(ctx, id)
	}
}

// show copies as much of a record as is shown, and returns how much that is.
func show(topic string, partition int32, r batch.Whole, keys, values *browse.Decoder) (out ShownRecord, shown int) {
	clip := func(b []byte, room int) []byte {
		if len(b) > room {
			// Text that is cut inside a character would be taken for binary.
			for back := 0; back < utf8.UTFMax && room > 0 && !utf8.RuneStart(b[room]); back++ {
				room--
			}
			b, out.Cut = b[:room], true
		}
		shown += len(b)
		return bytes.Clone(b)
	}
	out.Size, out.Cut = len(r.Key)+len(r.Value)+int(r.Skipped), r.Skipped > 0
	headers := r.Headers
	r.Headers = nil
	for _, h := range headers {
		if shown += headerWeight; shown >= maxField {
			out.Cut = true
			break
		}
		key := clip(h.Key, maxField-shown)
		r.Headers = append(r.Headers, batch.Header{Key: key, Value: clip(h.Value, maxField-shown)})
	}
	decode := func(decoder *browse.Decoder, b []byte) *ShownText {
		if len(b) > maxField {
			return nil
		} else if d := decoder.Decode(b); d != nil {
			return &ShownText{d.SchemaID, d.Type, string(clip(d.JSON, maxField))}
		}
		return nil
	}
	out.KeyText, out.ValueText = decode(keys, r.Key), decode(values, r.Value)
	r.Key, r.Value = clip(r.Key, maxField), clip(r.Value, maxField)
	out.Record = browse.NewRecord(topic, partition, r)
	return out, shown
}
