FROM scratch
ARG PROFILE
LABEL profile=$PROFILE
COPY Dockerfile /
