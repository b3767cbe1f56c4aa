#include "tools/bench/statistics.h"

#include <math.h>

#define TAIL      0.025
#define RESAMPLES 2000

static int compare(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

void samples_sort(struct samples samples)
{
    qsort(samples.values, samples.count, sizeof(double), compare);
}

double samples_median(struct samples samples)
{
    return (samples.values[(samples.count - 1) / 2] + samples.values[samples.count / 2]) / 2;
}

double samples_percentile(struct samples samples, unsigned percent)
{
    return samples.values[max_u64((samples.count * percent + 99) / 100, 1) - 1];
}

bool samples_median_interval(struct samples samples, struct interval *interval)
{
    if (samples.count < INTERVAL_SAMPLES_MIN)
        return false;

    /* The chance that just `outside` samples lie below the median; as a logarithm, being tiny. */
    double log_chance = -(double)samples.count * M_LN2, tail = exp(log_chance);
    size_t outside = 0;
    for (;; outside++) {
        log_chance += log((double)(samples.count - outside) / (double)(outside + 1));
        tail += exp(log_chance);
        if (tail > TAIL)
            break;
    }
    *interval =
        (struct interval){samples.values[outside], samples.values[samples.count - 1 - outside]};
    return true;
}

/*
 * The median of as many draws as there are samples, without drawing them all: the next of n sorted
 * uniform numbers follows from the one before, and the samples are sorted too.
 */
static double resampled_median(struct samples samples, unsigned short seed[3])
{
    double above = 1, sum = 0;

    for (size_t rank = 0; rank <= samples.count / 2; rank++) {
        above *= pow(1 - erand48(seed), 1 / (double)(samples.count - rank));
        size_t index = min_u64((size_t)((1 - above) * (double)samples.count), samples.count - 1);
        if (rank >= (samples.count - 1) / 2)
            sum += samples.values[index];
    }
    return samples.count % 2 ? sum : sum / 2;
}

bool samples_ratio_interval(struct samples above, struct samples below, struct interval *interval)
{
    unsigned short seed[3] = {1, 2, 3};
    double ratios[RESAMPLES];

    if (above.count < INTERVAL_SAMPLES_MIN || below.count < INTERVAL_SAMPLES_MIN)
        return false;
    for (size_t i = 0; i < RESAMPLES; i++) {
        ratios[i] = resampled_median(above, seed);
        ratios[i] /= resampled_median(below, seed);
    }
    samples_sort((struct samples){ratios, RESAMPLES});
    size_t outside = (size_t)(RESAMPLES * TAIL);
    *interval = (struct interval){ratios[outside], ratios[RESAMPLES - 1 - outside]};
    return true;
}
