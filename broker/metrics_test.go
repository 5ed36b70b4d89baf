package broker_test

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"go.yaml.in/yaml/v3"

	"shadowlog/broker/auth/authtest"
	"shadowlog/broker/brokertest"
	"shadowlog/internal/golden"
)

// allMetrics comes from a node that has every one.
func allMetrics(t *testing.T) []*dto.MetricFamily {
	store, _ := brokertest.NewBucket()
	brokertest.Start(t, brokertest.OriginConfig(store)).AwaitArchived()
	config, cert := brokertest.ReplicaConfig(store), authtest.NewAuthority(t).Issue("node")
	config.TLSCert, config.TLSKey, config.Plaintext = cert.Path, cert.KeyPath, []string{"default"}
	n := brokertest.Start(t, config)
	if _, _, err := n.Dial().TryFetch("none", 0, 0); err == nil {
		t.Fatal("a topic that does not exist was read")
	}
	families, err := n.Registry().Gather()
	if err != nil {
		t.Fatal(err)
	}
	described := make(chan *prometheus.Desc, 1000)
	n.Registry().Describe(described)
	close(described)
	for desc := range described {
		if !slices.ContainsFunc(families, func(f *dto.MetricFamily) bool { return strings.Contains(desc.String(), `"`+f.GetName()+`"`) }) && strings.Contains(desc.String(), `"shadowlog_`) {
			t.Errorf("this node has no series of %s", desc)
		}
	}
	return families
}

func labelsOf(f *dto.MetricFamily) (names []string) {
	for _, label := range f.GetMetric()[0].GetLabel() {
		names = append(names, label.GetName())
	}
	return names
}

func TestReferenceOfMetricsIsCurrent(t *testing.T) {
	t.Parallel()
	text := "| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n"
	for _, f := range allMetrics(t) {
		if name, ours := strings.CutPrefix(f.GetName(), "shadowlog_"); ours {
			text += fmt.Sprintf("| `%s` | %s | %s | %s |\n", name, strings.ToLower(f.GetType().String()), strings.Join(labelsOf(f), ", "), strings.TrimSuffix(f.GetHelp(), "."))
		}
	}
	golden.Section(t, "../docs/metrics.md", "metrics", text)
}

var (
	// Without these, the words that are left of a query are metrics.
	notMetrics   = regexp.MustCompile(`\{[^}]*\}|\[[^\]]*\]|\bby \([^)]*\)|\w+ *\(|\b(sum|min|max|and|or|unless)\b|\b[\d.]+\b`)
	labelsInText = regexp.MustCompile(`(\w+)(?:=~?|!=)"|\bby \(([^)]*)\)|\{\{(\w+)\}\}|\$labels\.(\w+)`)
	word         = regexp.MustCompile(`\w+`)
)

func TestDashboardAndAlertsNameOnlyMetricsAndLabelsThatExist(t *testing.T) {
	t.Parallel()
	labels := map[string][]string{"up": nil}
	for _, f := range allMetrics(t) {
		if f.GetType() != dto.MetricType_HISTOGRAM {
			labels[f.GetName()] = labelsOf(f)
			continue
		}
		labels[f.GetName()+"_bucket"], labels[f.GetName()+"_count"], labels[f.GetName()+"_sum"] = append(labelsOf(f), "le"), labelsOf(f), labelsOf(f)
	}
	check := func(where, query, caption string) {
		known, names := []string{"job", "instance"}, word.FindAllString(notMetrics.ReplaceAllString(query, " "), -1)
		for _, name := range names {
			if _, exists := labels[name]; !exists {
				t.Errorf("%s: there is no metric %s", where, name)
			}
			known = append(known, labels[name]...)
		}
		for _, found := range labelsInText.FindAllStringSubmatch(query+" "+caption, -1) {
			for _, label := range word.FindAllString(strings.Join(found[1:], " "), -1) {
				if !slices.Contains(known, label) {
					t.Errorf("%s: %q have no label %s", where, names, label)
				}
			}
		}
		if len(names) == 0 {
			t.Errorf("%s names no metric", where)
		}
	}
	var dashboard struct {
		Panels []struct {
			Title   string
			Targets []struct{ Expr, LegendFormat string }
		}
	}
	var alerts struct {
		Groups []struct {
			Rules []struct {
				Alert, Expr string
				Annotations struct{ Summary string }
			}
		}
	}
	panels, _ := os.ReadFile("../deploy/dashboard.json")
	rules, _ := os.ReadFile("../deploy/alerts.yaml")
	if json.Unmarshal(panels, &dashboard) != nil || yaml.Unmarshal(rules, &alerts) != nil || len(dashboard.Panels) == 0 || len(alerts.Groups) != 1 {
		t.Fatal("the dashboard or the rules cannot be read")
	}
	for _, p := range dashboard.Panels {
		for _, target := range p.Targets {
			check(p.Title, target.Expr, target.LegendFormat)
		}
	}
	for _, r := range alerts.Groups[0].Rules {
		check(r.Alert, r.Expr, r.Annotations.Summary)
	}
}

func TestSeriesDoNotGrowWithTopicsOrClients(t *testing.T) {
	t.Parallel()
	n := brokertest.Start(t, brokertest.Config())
	series := func(topic string) (count int) {
		n.Dial().Create(topic, 50)
		n.Dial().Produce(topic, 7, "value")
		_, _, _ = n.Dial().TryFetch(topic+"-missing", 0, 0)
		families, _ := n.Registry().Gather()
		for _, f := range families {
			count += len(f.GetMetric())
		}
		return count
	}
	if first, second := series("first"), series("second"); first != second {
		t.Fatalf("%d series became %d", first, second)
	}
}
