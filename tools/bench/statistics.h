/* Statistics that assume no distribution, since boot times have long tails. */
#pragma once

#include "base/util.h"

/* With fewer samples, not even their whole range holds the median with 95% confidence. */
#define INTERVAL_SAMPLES_MIN 6

struct samples {
    double *values; /* In rising order, for all but samples_sort(). */
    size_t count;   /* At least one. */
};

struct interval {
    double low, high;
};

void samples_sort(struct samples samples);
double samples_median(struct samples samples);

/* By nearest rank: the least sample that has `percent` of all at or below it. */
double samples_percentile(struct samples samples, unsigned percent);

/* These give an interval of 95% confidence, or false if there are too few samples. */

/* Between two order statistics, by the binomial distribution: exact, and so on the wide side. */
bool samples_median_interval(struct samples samples, struct interval *interval);

/* Of the ratio of two medians, by a bootstrap with a fixed seed. */
bool samples_ratio_interval(struct samples above, struct samples below, struct interval *interval);
