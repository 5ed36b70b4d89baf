//go:build integration

package oracle

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/internal/batch/batchtest"
)

// tree is an answer in the form that is compared: a value, or else fields or the items of a list.
type tree struct {
	value    string
	children map[string]tree
}

const (
	closed  = "connection closed"
	absent  = "absent"
	noError = "NONE"
	text    = "some text"
	noText  = "no text"
)

var (
	// Any later time was read from a server's clock.
	started = time.Now().UnixMilli()
	// past is the time from which scripts count their records' timestamps.
	past = started - time.Hour.Milliseconds()
)

func (t tree) String() string {
	if t.children == nil {
		return t.value
	}
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(t.children)) {
		parts = append(parts, strings.TrimPrefix(name, ".")+"="+t.children[name].String())
	}
	return "{" + strings.Join(parts, " ") + "}"
}

// refuses reports whether the answer has an error anywhere.
func (t tree) refuses() bool {
	return t.value == closed || t.hasCode(func(code string) bool { return !isSuccess(code) })
}

func isSuccess(code string) bool { return code == noError }
func isDenial(code string) bool  { return strings.HasSuffix(code, "_AUTHORIZATION_FAILED") }

func (t tree) hasCode(is func(code string) bool) bool {
	for name, child := range t.children {
		if name == ".ErrorCode" && is(child.value) || child.hasCode(is) {
			return true
		}
	}
	return false
}

// brief stands for a tree that the other side has nothing to set against.
func (t tree) brief() string {
	if t.children == nil {
		return cmp.Or(t.value, absent)
	}
	return "present"
}

func diff(path string, kafka, shadowlog tree, report func(path, kafka, shadowlog string)) {
	theirCode, ourCode := kafka.children[".ErrorCode"].value, shadowlog.children[".ErrorCode"].value
	switch {
	case kafka.value == noText && shadowlog.value == text: // saying more is no fault
	case kafka.children == nil || shadowlog.children == nil:
		if kafka.brief() != shadowlog.brief() {
			report(cmp.Or(strings.TrimPrefix(path, "."), "answer"), kafka.brief(), shadowlog.brief())
		}
	case theirCode != ourCode: // the other fields follow from it
		report(strings.TrimPrefix(path+".ErrorCode", "."), theirCode, ourCode)
	default:
		names := maps.Clone(kafka.children)
		maps.Copy(names, shadowlog.children)
		for name := range names {
			diff(path+name, kafka.children[name], shadowlog.children[name], report)
		}
	}
}

func (s *session) render(step step) tree {
	if step.answer == nil {
		return tree{value: closed}
	}
	return s.tree("", reflect.ValueOf(step.answer))
}

func (s *session) tree(field string, v reflect.Value) tree {
	if field == "ErrorMessage" || field == "Documentation" {
		if v.IsNil() || v.Elem().Len() == 0 {
			return tree{value: noText}
		}
		return tree{value: text}
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		if v.IsNil() {
			return tree{value: "null"}
		}
		return s.tree(field, v.Elem())
	case reflect.Struct:
		return s.fields(v)
	case reflect.Slice:
		return s.list(field, v)
	case reflect.Array:
		return tree{value: s.uuid(v.Interface().([16]byte))}
	case reflect.String:
		return tree{value: s.text(field, v.String())}
	case reflect.Int16, reflect.Int32, reflect.Int64:
		return tree{value: s.number(field, v.Int())}
	default:
		return tree{value: fmt.Sprint(v.Interface())}
	}
}

func (s *session) fields(v reflect.Value) tree {
	if tags, are := v.Interface().(kmsg.Tags); are {
		return tree{value: strconv.Itoa(tags.Len())}
	}
	t := tree{children: map[string]tree{}}
	for i := range v.NumField() {
		name := v.Type().Field(i).Name
		if child := s.tree(name, v.Field(i)); name != "UnknownTags" || child.value != "0" {
			t.children["."+name] = child
		}
	}
	if t.children[".ErrorCode"].value == noError {
		delete(t.children, ".ErrorMessage") // Kafka may say "NONE"
	}
	return t
}

// identities are the fields that name an item of a list, best first. Kafka's order is often that of a hash table.
var identities = []string{
	".TransactionalID", ".Group", ".Key", ".Topic", ".TopicID", ".ResourceName", ".Name", ".Partition", ".MemberID", ".InstanceID",
	".ApiKey", ".NodeID", ".ProducerID", ".User", ".Mechanism", ".Entity",
}

// aclFields name an ACL, or its resource, only together.
var aclFields = []string{".ResourceName", ".ResourceType", ".ResourcePatternType", ".Principal", ".Host", ".Operation", ".PermissionType"}

func (t tree) identity() (name string) {
	if t.children[".ResourcePatternType"].value+t.children[".Principal"].value != "" {
		for _, field := range aclFields {
			name += " " + t.children[field].value
		}
		return strings.TrimSpace(name)
	}
	for _, field := range identities {
		switch value := t.children[field].value; value {
		case "", "null", "no ID":
		case `""`:
			name = value
		default:
			return strings.TrimPrefix(value, "ID of ")
		}
	}
	return name
}

var (
	// The order of these lists has a meaning.
	ordered = []string{"AbortedTransactions", "ConfigSynonyms", "Replicas"}
	// Another round's topic, group or transaction. This round's have lost their prefix by then.
	foreign = regexp.MustCompile(`(^|=|:)s\d+-`)
)

func (s *session) list(field string, v reflect.Value) tree {
	if raw, is := v.Interface().([]byte); is {
		return s.bytes(field, raw)
	}
	items := make([]tree, v.Len())
	for i := range items {
		items[i] = s.tree(field, v.Index(i))
	}
	if field == "AbortedTransactions" && v.IsNil() {
		return tree{value: "null"}
	}
	if v.Type().Elem().Kind() != reflect.Struct || field == "Entity" || slices.Contains(ordered, field) {
		values := make([]string, len(items))
		for i, item := range items {
			values[i] = item.String()
		}
		if !slices.Contains(ordered, field) {
			slices.Sort(values)
		}
		return tree{value: fmt.Sprint(values)}
	}
	t := tree{children: map[string]tree{}}
	for i, item := range items {
		name := cmp.Or(item.identity(), strconv.Itoa(i))
		for t.children["["+name+"]"].children != nil {
			name += " again"
		}
		// Some rounds share the group with the empty ID.
		if shared := name == `""` && v.Type() == reflect.TypeFor[[]kmsg.ListGroupsResponseGroup](); !shared && !foreign.MatchString(name) {
			t.children["["+name+"]"] = item
		}
	}
	return t
}

func (s *session) bytes(field string, raw []byte) tree {
	switch {
	case raw == nil:
		return tree{value: "null"}
	case field == "RecordBatches":
		return s.batches(raw)
	}
	return tree{value: strconv.Quote(strings.ReplaceAll(string(raw), s.prefix, ""))}
}

// batchView is a record batch without its length and checksum, which follow from the rest.
type batchView struct {
	FirstOffset, ProducerID, FirstTimestamp, MaxTimestamp int64
	LeaderEpoch, LastOffsetDelta, FirstSequence           int32
	Attributes, ProducerEpoch                             int16
	Records                                               []recordView
}

type recordView struct {
	Offset, Timestamp int64
	RecordKey, Value  string
	Tombstone         bool
}

const controlBit = 0x20

func (s *session) batches(raw []byte) tree {
	t := tree{children: map[string]tree{}}
	for len(raw) > 0 {
		var b kmsg.RecordBatch
		if b.ReadFrom(raw) != nil {
			t.children["[part of a batch]"] = tree{value: "present"}
			break
		}
		view := batchView{b.FirstOffset, b.ProducerID, b.FirstTimestamp, b.MaxTimestamp, b.PartitionLeaderEpoch, b.LastOffsetDelta, b.FirstSequence, b.Attributes, b.ProducerEpoch, nil}
		records, err := batchtest.Unpack(raw[:12+b.Length])
		if err != nil {
			s.t.Errorf("%s sent a bad batch: %v", s, err)
		}
		for _, r := range records {
			if b.Attributes&controlBit != 0 && len(r.Value) == 6 {
				r.Value = fmt.Sprintf("version %d, a coordinator's epoch", binary.BigEndian.Uint16([]byte(r.Value)))
			}
			view.Records = append(view.Records, recordView{r.Offset, r.Time, r.Key, r.Value, r.Tombstone})
		}
		t.children[fmt.Sprintf("[%d]", b.FirstOffset)], raw = s.fields(reflect.ValueOf(view)), raw[12+b.Length:]
	}
	return t
}

func (s *session) uuid(id [16]byte) string {
	if id == [16]byte{} {
		return "no ID"
	}
	if name, known := s.topicIDs[id]; known {
		return "ID of " + name
	}
	return "an ID"
}

func (s *session) text(field, value string) string {
	switch {
	case value == "":
		return `""`
	case s.members[value] != "":
		return s.members[value]
	case value == s.server.clusterID:
		return "the cluster's ID"
	case field == "Dir":
		return "a folder"
	}
	quoted := strconv.Quote(strings.NewReplacer(s.prefix, "", s.server.address, "the node's address").Replace(value))
	return quoted[1 : len(quoted)-1]
}

// arbitrary are the numbers of which only the sign can agree.
var arbitrary = []string{"SessionID", "FinalizedFeaturesEpoch", "TotalBytes", "UsableBytes", "SessionLifetimeMillis"}

func (s *session) number(field string, n int64) string {
	switch {
	case strings.HasSuffix(field, "ErrorCode"):
		return errorName(int16(n))
	case field == "ApiKey":
		return kmsg.NameForKey(int16(n))
	case n < 0:
	case field == "LeaderEpoch":
		return fmt.Sprintf("current%+d", n-int64(s.epoch))
	case field == "ProducerID" && s.producers[n] != "":
		return s.producers[n]
	case field == "Port" && strings.HasSuffix(s.server.address, fmt.Sprint(":", n)):
		return "the node's port"
	case field == "CoordinatorEpoch", n > 0 && slices.Contains(arbitrary, field):
		return "a number"
	case !strings.Contains(field, "Time"):
	case n >= started && n <= time.Now().UnixMilli():
		return "now"
	case n >= past && n < started:
		return fmt.Sprintf("past+%d", n-past)
	}
	return strconv.FormatInt(n, 10)
}

func errorName(code int16) string {
	if code == 0 {
		return noError
	}
	if known := kerr.TypedErrorForCode(code); known.Code == code {
		return known.Message
	}
	return fmt.Sprint("error ", code)
}
