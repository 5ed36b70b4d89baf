package group

import (
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/shadowindex"
)

// recordType starts each key, with Kafka's numbers. A group's records sort in the order in which they must be loaded.
type recordType int16

const (
	offsetRecord      recordType = 1
	classicRecord     recordType = 2
	epochRecord       recordType = 3
	profileRecord     recordType = 5
	targetEpochRecord recordType = 6
	targetRecord      recordType = 7
	holdingRecord     recordType = 8
)

// classicVersion is that of the values that Kafka writes for classic groups.
const classicVersion = 3

func groupKey(t recordType, group string) []byte {
	return kbin.AppendString(kbin.AppendInt16(nil, int16(t)), group)
}

func memberKey(t recordType, group, member string) []byte {
	return kbin.AppendString(groupKey(t, group), member)
}

func (g *classicGroup) store() {
	v := kmsg.GroupMetadataValue{
		Version: classicVersion, ProtocolType: g.protocolType, Generation: g.generation,
		Protocol: nullable(g.protocol), Leader: nullable(g.leader), CurrentStateTimestamp: g.since,
	}
	for _, m := range g.sorted() {
		metadata, _ := m.offer.metadata(g.protocol)
		v.Members = append(v.Members, kmsg.GroupMetadataValueMember{
			MemberID: m.id, InstanceID: m.instance, ClientID: m.client.ID, ClientHost: m.client.Host,
			RebalanceTimeoutMillis: m.rebalanceTimeout, SessionTimeoutMillis: m.sessionTimeout, Subscription: metadata, Assignment: m.assignment,
		})
	}
	g.stored = true
	g.c.queue(groupKey(classicRecord, g.id), v.AppendTo(nil))
}

func (g *classicGroup) erase() {
	if g.stored {
		g.c.queue(groupKey(classicRecord, g.id), nil)
	}
}

func (c *Coordinator) loadClassic(id string, value []byte) error {
	var v kmsg.GroupMetadataValue
	if err := v.ReadFrom(value); err != nil {
		return err
	}
	g := c.newClassic(id)
	g.protocolType, g.generation, g.protocol, g.leader = v.ProtocolType, v.Generation, text(v.Protocol), text(v.Leader)
	g.since, g.stored, c.groups[id] = v.CurrentStateTimestamp, true, g
	for _, m := range v.Members {
		g.state = stable
		g.add(&classicMember{assignment: m.Assignment, applicant: applicant{
			m.MemberID, m.InstanceID, Client{ID: m.ClientID, Host: m.ClientHost}, offer{{Name: g.protocol, Metadata: m.Subscription}},
			m.SessionTimeoutMillis, m.RebalanceTimeoutMillis,
		}})
	}
	return nil
}

// The values of KIP-848 are at version 0, which is flexible: each struct ends with its tagged fields.

func newValue() []byte { return []byte{0, 0} }

// appendTag ends a struct. Only tag 0 is ever used, and nil leaves it out.
func appendTag(dst, field []byte) []byte {
	if field == nil {
		return append(dst, 0)
	}
	return append(kbin.AppendUvarint(append(dst, 1, 0), uint32(len(field))), field...)
}

// readTag returns a reader of tag 0, which is empty if there is none.
func readTag(r *kbin.Reader) *kbin.Reader {
	field := &kbin.Reader{}
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		if tag, data := r.Uvarint(), r.Span(int(r.Uvarint())); tag == 0 {
			field.Src = data
		}
	}
	return field
}

func epochValue(epoch int32, tag int64) []byte {
	return appendTag(kbin.AppendInt32(newValue(), epoch), kbin.AppendInt64(nil, tag))
}

func (g *consumerGroup) storeEpoch() {
	g.c.queue(groupKey(epochRecord, g.id), epochValue(g.epoch, g.topicsHash))
}

func (g *consumerGroup) storeTargetEpoch() {
	g.c.queue(groupKey(targetEpochRecord, g.id), epochValue(g.targetEpoch, g.changed))
}

func (g *consumerGroup) storeMember(m *consumerMember) {
	g.storeProfile(m)
	g.storeTarget(m)
	g.storeHolding(m)
}

func (g *consumerGroup) storeProfile(m *consumerMember) {
	v := kbin.AppendCompactNullableString(newValue(), nullable(m.instance))
	v = kbin.AppendCompactNullableString(v, nullable(m.rack))
	v = kbin.AppendCompactString(kbin.AppendCompactString(v, m.client.ID), m.client.Host)
	v = kbin.AppendCompactArrayLen(v, len(m.topics))
	for _, name := range m.topics {
		v = kbin.AppendCompactString(v, name)
	}
	v = kbin.AppendInt32(kbin.AppendCompactString(v, m.regex), m.rebalanceTimeout)
	v = kbin.AppendCompactNullableString(v, nullable(m.assignor))
	classic := []byte{0} // null, since Kafka reads a missing field as a classic member
	if m.offer != nil {
		classic = kbin.AppendCompactArrayLen(kbin.AppendInt32([]byte{1}, m.sessionTimeout), len(m.offer)) // 1 is "not null"
		for _, p := range m.offer {
			classic = appendTag(kbin.AppendCompactBytes(kbin.AppendCompactString(classic, p.Name), p.Metadata), nil)
		}
		classic = appendTag(classic, nil)
	}
	g.c.queue(memberKey(profileRecord, g.id, m.id), appendTag(v, classic))
}

func readProfile(r *kbin.Reader) (p profile) {
	p.instance, p.rack, p.client = text(r.CompactNullableString()), text(r.CompactNullableString()), Client{ID: r.CompactString(), Host: r.CompactString()}
	for range r.CompactArrayLen() {
		p.topics = append(p.topics, r.CompactString())
	}
	p.regex, p.rebalanceTimeout, p.assignor = text(r.CompactNullableString()), r.Int32(), text(r.CompactNullableString())
	if classic := readTag(r); classic.Int8() == 1 {
		p.sessionTimeout = classic.Int32()
		for range classic.CompactArrayLen() {
			p.offer = append(p.offer, kmsg.JoinGroupRequestProtocol{Name: classic.CompactString(), Metadata: classic.CompactBytes()})
			readTag(classic)
		}
	}
	return p
}

func appendPartitions(dst []byte, set partitions, withEpochs bool) []byte {
	topics := set.byTopic()
	dst = kbin.AppendCompactArrayLen(dst, len(topics))
	for _, t := range topics {
		dst = kbin.AppendCompactArrayLen(kbin.AppendUuid(dst, t.TopicID), len(t.Partitions))
		epochs := kbin.AppendCompactArrayLen(nil, len(t.Partitions))
		for _, number := range t.Partitions {
			dst, epochs = kbin.AppendInt32(dst, number), kbin.AppendInt32(epochs, set[shadowindex.PartitionID{Topic: t.TopicID, Number: number}])
		}
		if !withEpochs {
			epochs = nil
		}
		dst = appendTag(dst, epochs)
	}
	return dst
}

func readPartitions(r *kbin.Reader) partitions {
	set := partitions{}
	for range r.CompactArrayLen() {
		topic, numbers := r.Uuid(), make([]int32, max(0, r.CompactArrayLen()))
		for i := range numbers {
			numbers[i] = r.Int32()
		}
		epochs := readTag(r)
		epochs.CompactArrayLen()
		for _, number := range numbers {
			set[shadowindex.PartitionID{Topic: topic, Number: number}] = epochs.Int32()
		}
	}
	return set
}

func (g *consumerGroup) storeTarget(m *consumerMember) {
	g.c.queue(memberKey(targetRecord, g.id, m.id), appendTag(appendPartitions(newValue(), m.target, false), nil))
}

func (g *consumerGroup) storeHolding(m *consumerMember) {
	v := kbin.AppendInt8(kbin.AppendInt32(kbin.AppendInt32(newValue(), m.epoch), m.previousEpoch), int8(m.progress))
	g.c.queue(memberKey(holdingRecord, g.id, m.id), appendTag(appendPartitions(appendPartitions(v, m.assigned, true), m.revoking, true), nil))
}

func (g *consumerGroup) eraseMember(m *consumerMember) {
	for _, t := range []recordType{holdingRecord, targetRecord, profileRecord} {
		g.c.queue(memberKey(t, g.id, m.id), nil)
	}
}

func (g *consumerGroup) erase() {
	for _, m := range g.sorted() {
		g.eraseMember(m)
	}
	g.c.queue(groupKey(targetEpochRecord, g.id), nil)
	g.c.queue(groupKey(epochRecord, g.id), nil)
}

var errOrphan = errors.New("the record of its group or member is missing")

func (c *Coordinator) loadConsumer(t recordType, id string, key *kbin.Reader, value []byte) error {
	r := &kbin.Reader{Src: value}
	if version := r.Int16(); version != 0 {
		return fmt.Errorf("its version is %d, and only 0 is known", version)
	}
	if t == epochRecord {
		c.groups[id] = c.newConsumer(id)
	}
	g, ok := c.groups[id].(*consumerGroup)
	if !ok {
		return errOrphan
	}
	switch t {
	case epochRecord:
		g.epoch, g.topicsHash = r.Int32(), readTag(r).Int64()
	case targetEpochRecord:
		g.targetEpoch, g.changed = r.Int32(), readTag(r).Int64()
	case profileRecord:
		g.add(&consumerMember{id: key.String(), profile: readProfile(r)})
	default:
		m := g.members[key.String()]
		if m == nil {
			return errOrphan
		}
		if t == targetRecord {
			m.target = readPartitions(r)
		} else if g.hold(m, holding{r.Int32(), r.Int32(), progress(r.Int8()), readPartitions(r), readPartitions(r)}); m.progress == unrevoked {
			m.actBy = g.after(millis(m.rebalanceTimeout))
		}
	}
	return r.Complete()
}

func (c *Coordinator) load(table shadowindex.Table) error {
	withOffsets := map[string]bool{}
	for key, value := range table.Scan(nil) {
		r := &kbin.Reader{Src: key}
		var err error
		switch t, id := recordType(r.Int16()), r.String(); t {
		case offsetRecord:
			withOffsets[id] = true
			_, err = decodeOffset(key, value)
		case classicRecord:
			err = c.loadClassic(id, value)
		case epochRecord, profileRecord, targetEpochRecord, targetRecord, holdingRecord:
			err = c.loadConsumer(t, id, r, value)
		default:
			err = errors.New("its type is unknown")
		}
		if err = errors.Join(err, r.Complete()); err != nil {
			return fmt.Errorf("the record with key %.300q: %w", key, err)
		}
	}
	for _, key := range table.Pending(nil) {
		r := kbin.Reader{Src: key}
		r.Int16()
		withOffsets[r.String()] = true
	}
	for id := range withOffsets {
		if c.groups[id] == nil {
			c.groups[id] = c.newClassic(id)
		}
	}
	return nil
}
