package protobuf

import (
	"embed"
	"fmt"
	"slices"

	"google.golang.org/genproto/googleapis/type/calendarperiod"
	"google.golang.org/genproto/googleapis/type/color"
	"google.golang.org/genproto/googleapis/type/date"
	"google.golang.org/genproto/googleapis/type/datetime"
	"google.golang.org/genproto/googleapis/type/dayofweek"
	"google.golang.org/genproto/googleapis/type/decimal"
	"google.golang.org/genproto/googleapis/type/expr"
	"google.golang.org/genproto/googleapis/type/fraction"
	"google.golang.org/genproto/googleapis/type/interval"
	"google.golang.org/genproto/googleapis/type/latlng"
	"google.golang.org/genproto/googleapis/type/localized_text"
	"google.golang.org/genproto/googleapis/type/money"
	"google.golang.org/genproto/googleapis/type/month"
	"google.golang.org/genproto/googleapis/type/phone_number"
	"google.golang.org/genproto/googleapis/type/postaladdress"
	"google.golang.org/genproto/googleapis/type/quaternion"
	"google.golang.org/genproto/googleapis/type/timeofday"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// Confluent's clients import these files, and those of google/type, without registering them.
//
//go:embed confluent
var confluentFiles embed.FS

func googleType(path string) protoreflect.FileDescriptor {
	for _, file := range []protoreflect.FileDescriptor{
		calendarperiod.File_google_type_calendar_period_proto,
		color.File_google_type_color_proto,
		date.File_google_type_date_proto,
		datetime.File_google_type_datetime_proto,
		dayofweek.File_google_type_dayofweek_proto,
		decimal.File_google_type_decimal_proto,
		expr.File_google_type_expr_proto,
		fraction.File_google_type_fraction_proto,
		interval.File_google_type_interval_proto,
		latlng.File_google_type_latlng_proto,
		localized_text.File_google_type_localized_text_proto,
		money.File_google_type_money_proto,
		month.File_google_type_month_proto,
		phone_number.File_google_type_phone_number_proto,
		postaladdress.File_google_type_postal_address_proto,
		quaternion.File_google_type_quaternion_proto,
		timeofday.File_google_type_timeofday_proto,
	} {
		if file.Path() == path {
			return file
		}
	}
	return nil
}

var standardImports = protocompile.WithStandardImports(protocompile.ResolverFunc(func(string) (protocompile.SearchResult, error) {
	return protocompile.SearchResult{}, protoregistry.NotFound
}))

// wellKnown gives a file that comes with protoc, or nil.
func wellKnown(path string) protoreflect.FileDescriptor {
	found, err := standardImports.FindFileByPath(path)
	if err != nil {
		return nil
	}
	return found.Desc
}

// checkLookalikes lets a file declare a well-known type, as clients that register their imports do, but only as it is. protojson
// knows those types by name and trusts their fields: a wrapper that holds itself would overflow the stack.
func checkLookalikes(n *names) error {
	for _, name := range []string{"any", "duration", "empty", "field_mask", "struct", "timestamp", "wrappers"} {
		for _, want := range all(wellKnown("google/protobuf/" + name + ".proto").Messages()) {
			found, _ := n.files.FindDescriptorByName(want.FullName())
			if got, is := found.(protoreflect.MessageDescriptor); is && !slices.Equal(shape(got), shape(want)) {
				return fmt.Errorf("%s is a well-known type, and cannot be declared with other fields", want.FullName())
			}
		}
	}
	return nil
}

func shape(m protoreflect.MessageDescriptor) (fields []string) {
	for _, f := range all(m.Fields()) {
		fields = append(fields, fmt.Sprintln(f.Number(), f.Cardinality(), describe(f), realOneof(f) != nil))
	}
	slices.Sort(fields)
	return append(fields, fmt.Sprint(m.ExtensionRanges().Len()))
}
