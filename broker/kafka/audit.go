package kafka

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"shadowlog/broker/topicconfig"
	"shadowlog/shadowindex"
)

// audit notes an admin action. One that was denied is in the log already.
func (c *conn) audit(target, detail string, err error) {
	if code := codeOf(err); !isDenial(code) {
		c.Audit.Did(c.Directory.Topics().Enforced(), c.session.Caller, c.serving.api.key.Name(), target, detail, err)
	}
}

func isDenial(code int16) bool {
	for _, denial := range denials {
		if denial.Code == code {
			return true
		}
	}
	return false
}

func (c *conn) auditACL(a shadowindex.ACL, err error) {
	c.audit(fmt.Sprintf("%s %s %s", a.Resource, a.Pattern, a.Name), fmt.Sprintf("%s %s to %s from %s", a.Permission, a.Operation, a.Principal, a.Host), err)
}

// describeEdits gives only the values of our own settings. Kafka has others that are passwords.
func describeEdits(edits []kmsg.IncrementalAlterConfigsRequestResourceConfig) string {
	parts := make([]string, len(edits))
	for i, e := range edits {
		parts[i] = e.Op.String() + " " + e.Name
		isOurs := func(s topicconfig.Setting) bool { return s.Name == e.Name }
		if e.Value != nil && (slices.ContainsFunc(topicconfig.All, isOurs) || slices.ContainsFunc(topicconfig.Throttles, isOurs)) {
			parts[i] += "=" + *e.Value
		}
	}
	return strings.Join(parts, ", ")
}

// auditAnswer notes the admin actions whose answer tells what was done.
func (c *conn) auditAnswer(req kmsg.Request, resp kmsg.Response) {
	did := func(target, detail string, code int16) { c.audit(target, detail, kerr.ErrorForCode(code)) }
	switch resp := resp.(type) {
	case *kmsg.CreateTopicsResponse:
		for i := 0; i < len(resp.Topics) && !req.(*kmsg.CreateTopicsRequest).ValidateOnly; i++ {
			did("TOPIC "+resp.Topics[i].Topic, "", resp.Topics[i].ErrorCode)
		}
	case *kmsg.CreatePartitionsResponse:
		for i := 0; i < len(resp.Topics) && !req.(*kmsg.CreatePartitionsRequest).ValidateOnly; i++ {
			did("TOPIC "+resp.Topics[i].Topic, "", resp.Topics[i].ErrorCode)
		}
	case *kmsg.DeleteTopicsResponse:
		for _, t := range resp.Topics {
			did("TOPIC "+*cmp.Or(t.Topic, new(shadowindex.ID(t.TopicID).String())), "", t.ErrorCode)
		}
	case *kmsg.DeleteGroupsResponse:
		for _, g := range resp.Groups {
			did("GROUP "+g.Group, "", g.ErrorCode)
		}
	default:
		eachPartitionAction(req, resp, func(topic string, partition int32, detail string, code int16) {
			did(fmt.Sprintf("PARTITION %s-%d", topic, partition), detail, code)
		})
	}
}

func eachPartitionAction(req kmsg.Request, resp kmsg.Response, did func(topic string, partition int32, detail string, code int16)) {
	switch resp := resp.(type) {
	case *kmsg.DeleteRecordsResponse:
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				did(t.Topic, p.Partition, fmt.Sprint("starts at ", p.LowWatermark), p.ErrorCode)
			}
		}
	case *kmsg.OffsetDeleteResponse:
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				did(t.Topic, p.Partition, "of group "+req.(*kmsg.OffsetDeleteRequest).Group, p.ErrorCode)
			}
		}
	case *kmsg.AlterPartitionAssignmentsResponse:
		for i, t := range resp.Topics {
			for j, p := range t.Partitions {
				did(t.Topic, p.Partition, fmt.Sprint("to ", req.(*kmsg.AlterPartitionAssignmentsRequest).Topics[i].Partitions[j].Replicas), p.ErrorCode)
			}
		}
	case *kmsg.ElectLeadersResponse:
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				did(t.Topic, p.Partition, fmt.Sprint("unclean: ", req.(*kmsg.ElectLeadersRequest).ElectionType == uncleanElection), p.ErrorCode)
			}
		}
	case *kmsg.WriteTxnMarkersResponse:
		for _, m := range resp.Markers {
			for _, t := range m.Topics {
				for _, p := range t.Partitions {
					did(t.Topic, p.Partition, fmt.Sprint("abort for producer ", m.ProducerID), p.ErrorCode)
				}
			}
		}
	}
}
